// Prints how alike sentences are, by the embeddings of a model such as Xenova/all-MiniLM-L6-v2.
#include <tenon/tenon.hpp>
#include <tenon/text/tokenizer.hpp>

#include <iostream>

using namespace tenon;

int main(int argc, char** argv) try {
    if (argc < 3) fail("give a folder with tokenizer.json and onnx/model.onnx, and then sentences");
    const std::string folder = argv[1];

    const NoGrad no_grad;
    const Tokenizer tokenizer = load_tokenizer(folder);
    const OnnxModel model = load_onnx(folder + "/onnx/model.onnx");
    const auto [ids, mask, types] = tokenizer.encode_batch({argv + 2, argv + argc}, {.max_length = 256});
    const Tensor tokens = model({ids, mask, types})[0];
    const Tensor embeddings = sum(tokens * mask.unsqueeze(-1), 1) / sum(mask, 1, true);
    std::cout << cosine_similarity(embeddings.unsqueeze(0), embeddings.unsqueeze(1), -1) << "\n";
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "embeddings: %s\n", error.what());
    return 1;
}
