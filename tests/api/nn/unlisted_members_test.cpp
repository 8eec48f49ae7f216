#include "testing.hpp"

namespace tenon::test {
namespace {

template <class Member>
struct Forgetful : nn::Module {
    nn::Linear body{2, 2};
    TENON_MEMBERS(body)

    int before = 0;
    Member head;

    template <class... Arguments>
    explicit Forgetful(int, Arguments... arguments) : head(arguments...) {}
};

TEST(UnlistedMembers, OfEachKindAreErrorsThatNameTheStruct) {
    EXPECT_ERROR(Forgetful<nn::Linear>(0, 2, 1).parameters(), "Forgetful has a module", "TENON_MEMBERS",
                 "TENON_UNLISTED");
    EXPECT_ERROR(Forgetful<nn::Dropout>(0).eval(), "Forgetful");
    EXPECT_ERROR(Forgetful<nn::Parameter>(0, ones(1)).state_dict(), "Forgetful");
    EXPECT_ERROR(Forgetful<nn::Buffer>(0).to(DType::f64), "Forgetful");
    EXPECT_ERROR((Forgetful<std::array<nn::ReLU, 2>>(0).parameters()), "Forgetful");

    Forgetful<std::optional<nn::Linear>> optional(0);
    Forgetful<std::vector<nn::Linear>> vector(0);
    Forgetful<std::map<std::string, nn::Linear>> map(0);
    EXPECT_EQ(optional.parameters().size() + vector.parameters().size() + map.parameters().size(), 6);
    optional.head.emplace(2, 1);
    for (const char* name : {"a", "b", "c"}) {
        vector.head.emplace_back(2, 1);
        map.head.try_emplace(name, 2, 1);
    }
    EXPECT_ERROR(optional.parameters(), "Forgetful has a module");
    EXPECT_ERROR(vector.parameters(), "Forgetful has a vector");
    EXPECT_ERROR(map.parameters(), "Forgetful has a map");
}

struct Stage : nn::Module {
    std::vector<nn::Linear> layers;
    TENON_MEMBERS()

    Stage() { nn::init::normal_(layers.emplace_back(2, 2).weights()[0]); }
    Tensor operator()(const Tensor& x) const { return layers[0](x); }
};

TEST(UnlistedMembers, AreFoundInAVectorThatWasInitialisedOrHasMoved) {
    EXPECT_ERROR(Stage().parameters(), "Stage has a vector");
    EXPECT_ERROR(nn::Sequential(Stage()).parameters(), "Stage has a vector");
}

struct WithoutMacro : nn::Module {
    nn::Linear only{2, 2};
    Tensor operator()(const Tensor& x) const { return only(x); }
};

struct Holder : nn::Module {
    WithoutMacro inner;
    TENON_MEMBERS(inner)
};

TEST(UnlistedMembers, AreFoundInAStructWithoutTheMacro) {
    EXPECT_ERROR(Holder().parameters(), "WithoutMacro has");
    EXPECT_ERROR(nn::Sequential(WithoutMacro()).parameters(), "WithoutMacro has");
    EXPECT_ERROR(save(WithoutMacro(), TemporaryFolder().path() + "/weights"), "WithoutMacro", "TENON_MEMBERS");
}

struct Distilling : nn::Module {
    nn::Linear student{2, 2}, teacher{2, 2};
    std::vector<nn::Linear> critics;
    const nn::Linear* borrowed = nullptr;
    Tensor plain = ones(2);
    Tensors found_early = parameters();
    TENON_MEMBERS(student)
    TENON_UNLISTED(teacher, critics)
};

struct Extended : Distilling {
    nn::Parameter gain{ones(2)};
    TENON_MEMBERS(gain)
};

TEST(UnlistedMembers, MayBeLeftOutOnPurpose) {
    Extended model;
    const nn::Linear neighbour(2, 2);
    model.borrowed = &neighbour;
    model.critics.emplace_back(2, 1);
    model.eval();
    EXPECT_EQ(model.parameters().size(), 3);
    EXPECT_TRUE(model.teacher.is_training());
    EXPECT_EQ(Extended(std::move(model)).state_dict().size(), 3);
}

}  // namespace
}  // namespace tenon::test
