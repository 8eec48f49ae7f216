#include <tenon/data/csv.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

data::Table read(std::string_view text, const data::CsvOptions& options = {}) {
    return data::read_csv(TemporaryFolder().write("table.csv", text), options);
}

TEST(Csv, ReadsTheSameHoweverItWasSaved) {
    const std::string with_header[] = {
        "\xEF\xBB\xBF\"a\",b\r\n1,\"2.5\"\r\n-3e-1,4",
        "a,b\r1,2.5\r-0.3,4\r\x1A",
        "a;b\n1;2,5\n-0,3;4\n",
        "a;b\n1;2.5\n-.3;4.\n",
        "a\tb\n1\t2,5\n-3,0E-01\t4\n",
        "a|b\n+1|2.5\n\xE2\x88\x92"
        "0.3|4\n",
        "  a   b\n  1 \t2.5\n-0.3   4  \n",
        " a , \"b\" \n\n 1 ,\t2.5\xC2\xA0\n  \n-0.3, 4\n\n,\n",
        "\"a\",\"b\"\n\"1\",\"2,5\"\n\"-0,3\",\"4\"\n",
        "a,b,\n1,2.5,\n-0.3,4,\n",
        ";a;b\n;1;2,5\n;-0,3;4\n",
        "sep=;\na;b\n1;2,5\n-0,3;4\n",
        "Results of run 3\na,b\n1,2.5\n-0.3,4\n",
        "Sales, by shop, in 2024\na,b\n1,2.5\n-0.3,4\n",
        "Sales, 2024;\n;\na;b\n1;2,5\n-0,3;4\n",
        "Exported,2024-01-02\nRows,2,of,many\n\na,b\n1,2.5\n-0.3,4\n",
        "a,b\r\r\n1,2.5\r\r\n-0.3,4\r\r\n",
        "# made by \"hand\n# a,b\n1,2.5\n# second run\n-0.3,4\n",
    };
    for (const std::string& text : with_header) {
        const data::Table table = read(text);
        EXPECT_EQ(table.names, (Names{"a", "b"})) << text;
        EXPECT_CLOSE(table.values, {{1, 2.5}, {-0.3, 4}}) << text;
    }
    for (const char* text : {"1,2.5\n-0.3,4",
                             "\xEF\xBB\xBF"
                             "1;2,5\n-0,3;4",
                             "1 2,5\n-0,3 4", "Title\n1,2.5\n-0.3,4", "1,2.5,\n-0.3,4,"}) {
        const data::Table table = read(text);
        EXPECT_EQ(table.names, Names{}) << text;
        EXPECT_CLOSE(table.values, {{1, 2.5}, {-0.3, 4}}) << text;
    }
}

TEST(Csv, DecodesNames) {
    for (const std::string name : {"µm", "Länge", "température", "città", "цена", "价格"})
        EXPECT_EQ(read(name + ",b\n1,2").names, (Names{name, "b"}));
    EXPECT_EQ(read("Gr\xF6\xDF"
                   "e,\"a \"\"b\"\",\nc\"\n1,2")
                  .names,
              (Names{"Größe", "a \"b\",\nc"}));
    EXPECT_EQ(read("\xF6\xE5\xED\xE0,\xE2\xE5\xF1\n1,2").names, (Names{"цена", "вес"}));
    EXPECT_EQ(read("\xFF\xFE\xB5\0\n\0001\0"s).names, Names{"µ"});
    EXPECT_EQ(read("\xB5m\n1", {.encoding = "WINDOWS-1252"}).names, Names{"µm"});
    EXPECT_EQ(read("\0x\0\n\0001"s, {.encoding = "UTF-16BE"}).names, Names{"x"});
    EXPECT_ERROR(read("\0x\0\n\0001"s), "UTF-16", "set encoding");
    EXPECT_ERROR(read("\xB5m\n1", {.encoding = "UTF-8"}), "byte 0 is not valid UTF-8");
    EXPECT_ERROR(read("1", {.encoding = "Morse"}), "cannot read Morse");
}

TEST(Csv, ReadsGroupedDigitsOnlyWhereTheDecimalMarkIsKnown) {
    EXPECT_CLOSE(read("1.234;2,5\n1 234 567;1.000,5").values, {{1234, 2.5}, {1234567, 1000.5}});
    EXPECT_CLOSE(read("\"1,234\",2.5\n1'000,\"1,000.5\"").values, {{1234, 2.5}, {1000, 1000.5}});
    EXPECT_CLOSE(read("1.234,5.678").values, {{1.234, 5.678}});
    EXPECT_CLOSE(read("1,234;0,125").values, {{1.234, 0.125}});
    EXPECT_CLOSE(read("1,234;5", {.decimal = '.'}).values, {{1234, 5}});
    EXPECT_CLOSE(read("x\n1,5\n2,25", {.decimal = ','}).values, {{1.5}, {2.25}});
    EXPECT_CLOSE(read("x\n1,5\n2,25", {.separator = ','}).values, {{1, 5}, {2, 25}});
}

TEST(Csv, NamesTheLineAndColumnOfWhatItWillNotGuess) {
    const std::string cases[][2] = {
        {"a,b\n1,2.5\n1", "line 3, column 2 (b): the row has 1 cell"},
        {"a,b\r\n\r\n1,2.5\r\n1,2x", "line 4, column 2 (b): '2x' is no number"},
        {"\"a\nb\",c\n1,--2", "line 3, column 2"},
        {"1,2x\n3,4", "line 1, column 2: '2x'"},
        {"x,2\n3,4", "line 1, column 1: 'x'"},
        {"1x\n2", "line 1, column 1"},
        {"a,b\n1,2x\nc,d\n3,4", "line 2, column 2"},
        {"a,b\nm,kg\n3,4", "line 2, column 1 (a): 'm'"},
        {"a,b,c\nlost\n1,2,3", "line 2, column 2"},
        {"a,b\n1,2\nTotal,2", "line 3, column 1"},
        {"a,b\n1,2\n#DIV/0!,2", "line 3, column 1"},
        {"a,b\n1,\"2\n3,4", "line 2, column 2"},
        {"a,b\n1,\n3,4", "line 2, column 2 (b): the cell is empty"},
        {"NA,NA\n3,4", "line 1, column 1: 'NA'"},
        {"a,b\n1,5,2,5", "line 2, column 3: the row has 4 cells"},
        {"x\n1,5\n2,25", "line 2: '1,5' may be one number or two"},
        {"a;b\n7;1.234", "line 2, column 2 (b): '1.234' may have decimals"},
        {"a,b\n\"1,234\",5", "line 2, column 1 (a): '1,234' may have decimals"},
        {"1,5;2\n3;4.5", "line 2, column 2: '4.5' is no number if the decimal mark is a comma, as in line 1, column 1"},
        {"0.5,\"12,34,567\"", "line 1, column 2"},
        {"1.5,1e39", "line 1, column 2: '1e39' does not fit in f32"},
        {"1,1e999", "line 1, column 2"},
        {"a,b\n", "no rows of numbers"},
        {"", "it is empty"},
        {"PK\3\4", "spreadsheet"},
        {"1,2\n\0\0"s, "not text"},
    };
    for (const auto& [text, message] : cases) EXPECT_ERROR(read(text), "table.csv: ", message) << text;
}

TEST(Csv, FollowsItsOptions) {
    const std::string mixed = "Shop report\nday;Price;note;count\n1.2.2024;2,5;\"x; y\";3\n2.2.2024;NA;;4";
    const data::Table table = read(mixed, {.columns = {"count", "price"}, .missing = NAN});
    EXPECT_CLOSE(table.values, {{3, 2.5}, {4, NAN}});
    EXPECT_CLOSE(table.column("count"), {3, 4});
    EXPECT_ERROR(table.column("day"), "'day'", "'count', 'Price'");
    EXPECT_ERROR(read(mixed, {.columns = {"cost"}}), "'cost'", "'Price'");
    EXPECT_ERROR(read("a,a\n1,2", {.columns = {"a"}}), "2 columns");

    EXPECT_EQ(read("2019,2020\n1,2", {.header = true}).names, (Names{"2019", "2020"}));
    EXPECT_EQ(read("Years\nid,2020\n1,2", {.header = true}).names, (Names{"id", "2020"}));
    EXPECT_ERROR(read("a,b\n1,2", {.header = false}), "line 1, column 1");
    EXPECT_CLOSE(read("a,b\nm,kg\n3.5,4", {.skip_lines = 2}).values, {{3.5, 4}});
    EXPECT_CLOSE(read("1,\n2,\n3,4", {.missing = -1}).values, {{1, -1}, {2, -1}, {3, 4}});
    EXPECT_CLOSE(read("x\n1\n\"\"\n3", {.missing = -1}).values, {{1}, {-1}, {3}});
    EXPECT_CLOSE(read("nan,-inf,1e-400").values, {{NAN, -INFINITY, 0}});
    EXPECT_EQ(read("9007199254740993", {.dtype = DType::i64}).values.item<std::int64_t>(), 9007199254740993);
    EXPECT_ERROR(read("1.0,2.5", {.dtype = DType::i32}), "column 2", "does not fit in i32");
    EXPECT_ERROR(read("1", {.missing = NAN, .dtype = DType::u8}), "missing is nan");
    EXPECT_ERROR(read("1", {.decimal = ';'}), "decimal");
}

TEST(Csv, RoundsNoIdentifier) {
    for (const char* cell : {"16777217", "-1700000001", "1700000001.0", "1700000001.25", "1.700000001000e+09",
                             "99999999", "\"1,700,000,001\""})
        EXPECT_ERROR(read("t\n"s + cell), "line 2, column 1 (t)", "rounded", "f64") << cell;
    EXPECT_CLOSE(read("t\n1700000001\n1700000001.25", {.dtype = DType::f64}).values - 1.7e9, {{1}, {1.25}});
    EXPECT_CLOSE(read("t\n16777216\n16777218\n6.022e23\n1.7e9\n300.7").values,
                 floats({{16777216}, {16777218}, {6.022e23}, {1.7e9}, {300.7}}), {0, 0});

    EXPECT_ERROR(read("9007199254740993", {.dtype = DType::f64}), "rounded", "i64");
    for (const char* cell : {"9007199254740993.0", "18446744073709551615", "99999999999999999999"}) {
        EXPECT_ERROR(read(cell, {.dtype = DType::f64}), "rounded", "skip_columns") << cell;
        EXPECT_ERROR(read(cell, {.dtype = DType::i64}), "does not fit") << cell;
    }
    EXPECT_EQ(read("18446744073709551616", {.dtype = DType::f64}).values.item<double>(), 0x1p64);
    EXPECT_ERROR(read("257", {.dtype = DType::bf16}), "rounded");
    EXPECT_ERROR(read("2049", {.dtype = DType::f16}), "rounded");
    EXPECT_EQ(read("300.7", {.dtype = DType::bf16}).values.item<double>(), 300);
}

TEST(Csv, KeepsRowsOfMissingValues) {
    const data::CsvOptions filled{.missing = -1};
    EXPECT_CLOSE(read("a,b\n,\n1,2\n\n,\n3,4\n,\n\n", filled).values, {{-1, -1}, {1, 2}, {-1, -1}, {3, 4}, {-1, -1}});
    EXPECT_CLOSE(read(",\n1.5,2", filled).values, {{-1, -1}, {1.5, 2}});
    EXPECT_CLOSE(read("Title,\n,\n1.5,2", filled).values, {{1.5, 2}});
    EXPECT_CLOSE(read("x\n\n1\n\n\n3\n\n", filled).values, {{-1}, {1}, {-1}, {-1}, {3}});
    EXPECT_CLOSE(read("\n1\n3", filled).values, {{-1}, {1}, {3}});
    EXPECT_CLOSE(read("# note\n\n1\r\r\n3\r\r\n", filled).values, {{1}, {3}});
    for (const char* text : {"a,b\n1,2\n,\n3,4", "x\n1\n\n3"}) {
        EXPECT_ERROR(read(text), "line 3", "missing", "skip_empty_rows") << text;
        EXPECT_CLOSE(read(text, {.missing = -1, .skip_empty_rows = true}).values.select(1, 0), {1, 3}) << text;
    }
}

TEST(Csv, AsksWhetherALineOfNumbersIsTheHeader) {
    for (const char* text : {"0,1,2\n0.5,1.25,7.5\n2.5,3.5,4.5", "0,1,2\n0,1,2\n3,4,5", ",0,1\n0,5,6\n1,7,9", "0\n7\n3",
                             "2019;2020\n5;3\n4;9", "400,410,420\n.1,.5,.2\n.3,.1,.9",
                             "1 2 4 8 16 32 64 99\n1 0 1 0 1 0 1 0\n0 0 0 0 0 0 0 0"}) {
        EXPECT_ERROR(read(text, {.missing = 0}), "line 1", "set header") << text;
        EXPECT_EQ(read(text, {.header = true}).values.size(0), 2) << text;
        EXPECT_EQ(read(text, {.header = false, .missing = 0}).values.size(0), 3) << text;
    }
    EXPECT_CLOSE(read("1,2,3\n4,5,6").values, {{1, 2, 3}, {4, 5, 6}});
    EXPECT_CLOSE(read("# 2019,2020\n1.5,2", {.header = true}).column("2020"), floats({2}).reshape(1));
}

TEST(Csv, AsksWhetherPairsOfNumbersAreDecimals) {
    for (const char* text : {"1,5\n2,25", "1,50\n-2,25", "1,5\n2\n3,5"})
        EXPECT_ERROR(read(text, {.missing = 0}), "line 1", "decimal = ','", "separator = ','") << text;
    EXPECT_ERROR(read("x\n1,5\n2,25", {.header = true}), "one number or two");
    EXPECT_CLOSE(read("1,5\n2,25", {.decimal = ','}).values, {{1.5}, {2.25}});
    EXPECT_CLOSE(read("1,5\n2,25", {.separator = ','}).values, {{1, 5}, {2, 25}});
    EXPECT_CLOSE(read("1,5\n2,20").values, {{1, 5}, {2, 20}});
    EXPECT_CLOSE(read("1,5\n2,-3").values, {{1, 5}, {2, -3}});
    EXPECT_CLOSE(read("1, 5\n2, 3").values, {{1, 5}, {2, 3}});
}

TEST(Csv, AsksWhetherACommentIsARow) {
    const std::string text = "address,rooms\nElm St,2\n# 5 Main St,3\n";
    EXPECT_ERROR(read(text, {.columns = {"rooms"}}), "line 3", "set comments");
    EXPECT_CLOSE(read(text, {.columns = {"rooms"}, .comments = false}).values, {{2}, {3}});
    EXPECT_CLOSE(read(text, {.columns = {"rooms"}, .comments = true}).values, {{2}});
    EXPECT_ERROR(read("# 1.5,2\n3.5,4"), "line 1", "set comments");
    EXPECT_CLOSE(read("#fff,1\n#000,2", {.skip_columns = {0}}).values, {{1}, {2}});
    EXPECT_CLOSE(read("1 2\n# run 2\n3 4").values, {{1, 2}, {3, 4}});
}

TEST(Csv, TakesNoRowForATitleOrHeader) {
    EXPECT_ERROR(read("name,age\nann,31\n\nx,y\n1,2"), "line 2: 'ann,31'", "skip_lines = 2");
    EXPECT_CLOSE(read("name,age\nann,31\n\nx,y\n1,2", {.skip_lines = 2}).values, {{1, 2}});
    EXPECT_ERROR(read("ann,31\n\n1,2,4"), "line 1", "skip_lines = 1");
    EXPECT_ERROR(read("1,2\na,b\n3,4", {.columns = {"a"}}), "line 1", "may be a row");
    for (const char* text : {"#DIV/0!\n1", "<0.1\n0.5", "€5\n6"}) EXPECT_ERROR(read(text), "line 1, column 1") << text;
    EXPECT_CLOSE(read("ann,NA\nbob,2", {.missing = -1, .skip_columns = {0}}).values, {{-1}, {2}});
}

TEST(Csv, SkipsTextOrNumbersItsClasses) {
    const std::string rows = "6.3,3.3,Iris-virginica\n5.1,3.5,Iris-setosa\n4.9,3,\"Iris-setosa\"\n\n";
    EXPECT_ERROR(read(rows), "line 1, column 3", "put 2 in class_columns or skip_columns");
    for (const std::string& text : {rows, "length,width,kind\n" + rows, "Irises\nlength,width,kind\n" + rows}) {
        const data::Table table = read(text, {.class_columns = {2}});
        EXPECT_CLOSE(table.values, {{6.3, 3.3, 1}, {5.1, 3.5, 0}, {4.9, 3, 0}}) << text;
        EXPECT_EQ(table.classes, (std::vector<Names>{{}, {}, {"Iris-setosa", "Iris-virginica"}}));
        EXPECT_EQ(table.names.size(), text == rows ? 0 : 3);
        EXPECT_CLOSE(read(text, {.skip_columns = {0, 2}}).values, {{3.3}, {3.5}, {3}}) << text;
    }
    EXPECT_CLOSE(read("People\nann,1\nbob,2", {.skip_columns = {0}}).values, {{1}, {2}});

    const std::string cars = "id;doors;price\nA 1;5more;2,5\nB;2;3\nC;;4\nD;NA;5";
    const data::Table table = read(cars, {.missing = -1, .skip_columns = {"id"}, .class_columns = {"Doors"}});
    EXPECT_CLOSE(table.values, {{1, 2.5}, {0, 3}, {-1, 4}, {2, 5}});
    EXPECT_EQ(table.classes[0], (Names{"2", "5more", "NA"}));
    EXPECT_ERROR(read(cars, {.class_columns = {0, 1}}), "line 4, column 2", "set missing");
    EXPECT_ERROR(read(cars, {.skip_columns = {0, 1, 3}}), "no column 3");
    EXPECT_ERROR(read(cars, {.columns = {"price"}, .class_columns = {"id"}}), "not read");
    EXPECT_ERROR(read("dog\ncat", {.class_columns = {0}}), "set header");
    EXPECT_CLOSE(read("dog\ncat", {.header = false, .class_columns = {0}}).values, {{1}, {0}});
    EXPECT_CLOSE(read("# note\npet\ndog\ncat", {.header = true, .class_columns = {0}}).column("pet"), {1, 0});
}

TEST(Csv, FindsTheSeparatorOfTextAlone) {
    const data::Table table = read("id;label\nx1;b\nx2;a\n", {.skip_columns = {"id"}, .class_columns = {"label"}});
    EXPECT_CLOSE(table.values.flatten(), {1, 0});
}

TEST(Csv, TakesNanForAMissingValue) {
    EXPECT_CLOSE(read("x,y\nNaN,1\n2,nan\n", {.missing = -1}).values, {{-1, 1}, {2, -1}});
}

TEST(Csv, NumbersClassesAsAnotherTableDoes) {
    const data::Table training = read("1,ant\n2,bee\n3,cat", {.class_columns = {1}});
    const data::CsvOptions alike{.class_columns = {1}, .classes = training.classes};
    EXPECT_CLOSE(read("4,cat\n5,ant", alike).values, {{4, 2}, {5, 0}});
    EXPECT_ERROR(read("4,cat\n5,dog", alike), "line 2, column 2: 'dog' is not among");
    EXPECT_ERROR(read("4,cat,1", alike), "2 lists", "3 columns");

    std::string many;
    for (int row = 0; row < 258; ++row) many += text_of("1,name", row, "\n");
    for (const DType dtype : {DType::u8, DType::bf16})
        EXPECT_ERROR(read(many, {.dtype = dtype, .class_columns = {1}}), "258 classes");
}

TEST(Csv, ChoosesAmongVeryManyColumns) {
    constexpr int count = 20'000;
    std::string header;
    std::string row;
    Names backwards;
    for (int at = 0; at < count; ++at) {
        header += text_of("Gene", at, ",");
        row += text_of(at, ",");
        backwards.push_back(text_of("gene", count - 1 - at));
    }
    EXPECT_CLOSE(read(header + "\n" + row, {.columns = backwards}).values[0], count - 1 - arange(count), {0, 0});
    EXPECT_ERROR(read(std::string(1 << 22, ','), {.separator = ','}), "more cells than the limit");
}

}  // namespace
}  // namespace tenon::test
