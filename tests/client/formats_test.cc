#include <bit>
#include <random>

#include "gradus/client/cli/formats/dataset.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/formats/vector_file.h"
#include "gradus/tests/support/checks.h"

namespace gradus::cli {
namespace {

constexpr auto kBadInput = StatusCode::kInvalidArgument;

TEST(NumberFiles, ReadAsProgramsWriteThem) {
  for (const char* text :
       {"1.5\n-2\n3e-100\n", "\xEF\xBB\xBF 1.5\r\n\r\n-2\t3E-100", "1.5D+00 -0.2d1 3.0-100",
        "+1.5, -2, 3e-100,", "1.5,-2,3e-100", "0x1.8p0;-2.;.3e-99", "1.5\r-2\r3e-100"}) {
    EXPECT_EQ(Must(ParseNumbers(text)).values, (std::vector{1.5, -2.0, 3e-100})) << text;
  }
}

TEST(NumberFiles, CommaThatCouldBeADecimalPointIsNotGuessed) {
  for (const char* text : {"1\n1,5", "1\n-1,5e3;2", "1\n1,234.5", "1\n1.234,5", "1\n1,5, 2,5"}) {
    EXPECT_TRUE(Refused(ParseNumbers(text), kBadInput, "line 2: the comma")) << text;
  }
}

TEST(NumberFiles, StrayWordOrWrongCountNamesTheLine) {
  EXPECT_TRUE(Refused(ParseNumbers("1\n\n2 done"), kBadInput, "line 3: \"done\""));
  EXPECT_TRUE(Refused(ParseNumbers("1.5-2.5"), kBadInput, "line 1"));
  EXPECT_TRUE(Refused(ParseNumbers("********"), kBadInput, "line 1"));
  EXPECT_TRUE(Refused(Must(ParseNumbers("1\n2\n\n3")).Expect(2, ""), kBadInput, "line 4"));
  EXPECT_TRUE(Refused(Must(ParseNumbers("1\n2\n")).Expect(3, ""), kBadInput, "line 2"));
}

TEST(VectorFiles, ReadAsPeopleAndTheirToolsSaveThem) {
  for (const char* text : {"1.5 1.5 -2",
                           "# the start\n1.5 # a\n1.5\n\n-2\n",
                           "2*1.5, -2",
                           "[1.5, 1.5, -2]",
                           "[[1.5,1.5],\n [-2]]",
                           "[ 1.5  1.5 -2. ]",
                           ",0\n0,1.5\n1,1.5\n2,-2.0\n",
                           ",x0\r\n7,1.5\r\n3,1.5\r\n9,-2\r\n",
                           ",0\nk1,1.5\nk2,1.5\nk3,-2\n",
                           "k1,1.5\nk2,1.5\nk3,-2\n",
                           "name;value\nk1;1.5\nk2;1.5\nk3;-2\n",
                           "\"\",\"x\"\n\"1\",1.5\n\"2\",1.5\n\"3\",-2\n",
                           "\"x\"\n\"1\" 1.5\n\"2\" 1.5\n\"3\" -2\n",
                           "Start of run 7\n\nx0\n1.5\n1.5\n-2\n",
                           "a,b,c\n1.5,1.5,-2\n",
                           ",a,b,c\n0,1.5,1.5,-2\n",
                           "Run 7, March\n,0\n0,1.5\n1,1.5\n2,-2\n",
                           "\t0\n0\t1.5\n1\t1.5\n2\t-2\n",
                           "1.5,,\n1.5,,\n,,\n-2,,\n",
                           "[1]  1.5  1.5\n[3] -2.0\n",
                           "[1] 1.5\n[1] 1.5\n[2] -2\n",
                           "#TODO! fix\n[1.5, 1.5, -2]# c\n",
                           "1.5,#c\n1.5;# c\n-2\n"}) {
    const absl::StatusOr<std::vector<double>> values = ParseVector(text);
    ASSERT_TRUE(values.ok()) << text << values.status();
    EXPECT_EQ(*values, (std::vector{1.5, 1.5, -2.0})) << text;
  }
  EXPECT_EQ(Must(ParseVector("[1,2]")), (std::vector{1.0, 2.0}));
  EXPECT_EQ(Must(ParseVector("0\n1\n2\n")), (std::vector{0.0, 1.0, 2.0}));
  EXPECT_EQ(Must(ParseVector("1 0\n0 1\n")), (std::vector{1.0, 0.0, 0.0, 1.0}));
  EXPECT_EQ(Must(ParseVector("1 2\n2 5\n")), (std::vector{1.0, 2.0, 2.0, 5.0}));
}

TEST(VectorFiles, ThatCouldBeReadInTwoWaysOrLackANumberNameTheLine) {
  for (const auto& [text, line] :
       std::vector<std::pair<const char*, int>>{{"1.5,,3.5", 1},
                                                {"1\n2.5;;3", 2},
                                                {"1\n,2.5", 2},
                                                {"0,1.5\n1,2.5\n2,3.5\n", 1},
                                                {"index,value\n1,1.5\n2,2.5\n", 2},
                                                {",0\n0,1.5\n1,\n2,3.5\n", 3},
                                                {"NA\n2\n3\n", 1},
                                                {"None\n2.5\n", 1},
                                                {"1\n#¡DIV/0!\n2\n", 2},
                                                {"Err:502\n1\n2\n", 1},
                                                {"0,1,2\n0.5,1e-05,2\n", 1},
                                                {"np.float64(1.5)\n2.5\n", 1},
                                                {"\u20131.5\n2.5\n", 1},
                                                {"1.5\n#N/A\n3.5\n", 2},
                                                {"1.5,#VALUE!,3.5", 1},
                                                {"1.5\t#N/A\t3.5", 1},
                                                {"#DIV/0!\n2.5\n3.5\n", 1},
                                                {"1.5\t\t3.5", 1},
                                                {"0,1,2\n1.5,2.5,3.5\n", 1},
                                                {"id,x\n3,1.5\n7,2.5\n9,3.5\n", 2},
                                                {"l.5\n2\n3\n", 1},
                                                {"x\n1\nNA\n3\n", 3},
                                                {"[1, 2,\n3", 2},
                                                {"1\n0*5", 2},
                                                {"1 3*", 1},
                                                {"999999999999*0", 1},
                                                {"[1. 2. ... 8. 9.]", 1},
                                                {",0\n0,\n1,2.5\n2,3.5\n", 2}}) {
    EXPECT_TRUE(Refused(ParseVector(text), kBadInput, fmt::format("line {}", line))) << text;
  }
}

TEST(NumberFiles, InfinitiesAndNansOfMicrosoftsLibraryAreNotComments) {
  EXPECT_THAT(
      Must(ParseNumbers("1.#INF -1.#INF00 -1.#IND 1.#QNAN0 2 #TODO: 3")).values,
      ::testing::ElementsAre(HUGE_VAL, -HUGE_VAL, ::testing::IsNan(), ::testing::IsNan(), 2));
}

TEST(NumberFiles, ReadBackToTheSameBits) {
  std::mt19937_64 random(1);
  Eigen::VectorXd values(2000);
  for (double& value : values) value = std::bit_cast<double>(random() & ~(uint64_t{1} << 52));
  values.head(3) << -0.0, 5e-324, 1.7976931348623157e308;
  EXPECT_EQ(V(Must(ParseNumbers(FormatVector(values))).values), V({values.begin(), values.end()}));
}

TEST(Datasets, ReadAsPeopleSaveThem) {
  for (const char* text :
       {"a,b,y\n1.5,2,no\n3,4,yes\n5,6,no\n", "1.5,2,no\n3,4,yes\n5,6,no",
        "\357\273\277a;b;y\r\n1,5;2;No\r\n;;\r\n3;4;YES\r\n5;6;no\r\n",
        "Trial 7, March,\n\n\"a\",\"b, c\",\"y\"\n\"1.5\", 2 ,no,\n3,4,yes,\n5,6,no,\n",
        "a\tb\ty\n1.5\t2\t0\n3\t4\t1.0\n5\t6\t0.0\n", "a  b y\n1.5  2 0\n3 4 1\n 5 6 0\n",
        ",a,b,y\n0,1.5,2,0\n1,3,4,1\n2,5,6,0\n", "2019,2020,y\n1.5,2,0\n3,4,1\n5,6,0\n",
        "\"a\n(mm)\",\"b \"\"c\"\"\",y\\\n1.5,2,0\n3,4,1\n5,6,0\n",
        ",,a,b,y\n,,1.5,2,0\n,,3,4,1\n,,5,6,0\n", "a b y\n1,5 2,0 no\n3,0 4,0 yes\n5,0 6,0 no\n"}) {
    const Dataset dataset = Must(ParseDataset(text));
    EXPECT_EQ(dataset.features, (Eigen::MatrixXd{{1.5, 2}, {3, 4}, {5, 6}})) << text;
    EXPECT_EQ(dataset.labels, (std::vector{0, 1, 0})) << text;
  }
}

TEST(Datasets, TitlesUnitsAndInchMarksAboveWholeNumbersAreSkipped) {
  for (const std::string headings :
       {"Survey results, 2020\n", "# made by x, y\n", "a,b,\n", "a,b,y\ncm,kg,\n", "a,b,y\ncm,kg\n",
        "Pipes of 3\" bore\na,b,y\n", "w (\"),b,y\n"}) {
    const Dataset dataset = Must(ParseDataset(headings + "0,2,3\"\n10,4,5\"\n20,6,3\"\n"));
    EXPECT_EQ(dataset.features, (Eigen::MatrixXd{{0, 2}, {10, 4}, {20, 6}})) << headings;
    EXPECT_THAT(dataset.classes, ::testing::ElementsAre("3\"", "5\"")) << headings;
  }
}

TEST(Datasets, RowNamesFromRAreNotAFeature) {
  for (const char* text :
       {"\"a\" \"b\" \"y\"\n\"7\" 1.5 2 0\n\"2\" 3 4 1\n\"40\" 5 6 0\n",
        "a\tb\ty\n1\t1.5\t2\t0\n2\t3\t4\t1\n3\t5\t6\t0\n",
        "a b y\n\"Fiat 128\" 1.5 2 0\nValiant 3 4 1\nDuster 5 6 0\n",
        "\"\";\"a\";\"b\";\"y\"\n\"St. Ann\";1,5;2;0\n\"b\";3;4;1\n\"c\";5;6;0\n"}) {
    EXPECT_EQ(Must(ParseDataset(text)).features, (Eigen::MatrixXd{{1.5, 2}, {3, 4}, {5, 6}}))
        << text;
  }
}

TEST(Datasets, IndexOrNumberedHeaderIsNeverTakenForData) {
  // Each row is formatted from its number, which counts from 1, and its class.
  const auto parse = [](std::string text, const char* row) {
    for (int i = 1; i <= 12; ++i) text += fmt::format(fmt::runtime(row), i, i % 2);
    return ParseDataset(text);
  };
  EXPECT_TRUE(
      Refused(parse("0,1,2\n", "{0}.5,0.{0},{1}\n"), kBadInput, "line 1 could be a header"));
  EXPECT_TRUE(Refused(parse("", "{0},{0}.5,{1}\n"), kBadInput, "line 1: the first column"));
  EXPECT_EQ(Must(parse("", "\"{0}\" {0}.5 {1}\n")).features.cols(), 1);
  EXPECT_EQ(Must(parse("Unnamed: 0,a,y\n", "{0},{0}.5,{1}\n")).features.cols(), 1);
  EXPECT_EQ(Must(parse(",Unnamed: 0,a,y\n", "{0},{0},{0}.5,{1}\n")).features.cols(), 1);
  EXPECT_EQ(Must(parse("day,a,y\n", "{0},{0}.5,{1}\n")).features.cols(), 2);
}

TEST(Datasets, MissingValueIsNeverSkippedOrTakenForAClass) {
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"NA,0\n3,1\n5,0\n", "line 1, column 1: \"NA\" is a missing value"},
           {"NA,NA,no\n3,4,yes\n5,6,no\n", "line 1, column 1"},
           {"None,None,no\n3,4,yes\n5,6,no\n", "line 1, column 1"},
           {"1,no\n2,yes\n3,#DIV/0!\n", "line 3: the label"},
           {"1,2,NA\n3,4,1\n5,6,0\n", "line 1: the label \"NA\""},
           {"a,y\n1,no\n2,yes\n3,NA\n4,no\n5,yes\n6,no\n", "line 4: the label \"NA\""}}) {
    EXPECT_TRUE(Refused(ParseDataset(text), kBadInput, words)) << text;
  }
}

TEST(Datasets, TableWithTwoReadingsIsRefused) {
  std::string years = "2019,2020,kind\n";
  for (int i = 0; i < 5; ++i) years += "1,2,no\n3,4,yes\n";
  for (const auto& [text, words] : std::vector<std::pair<std::string, std::string>>{
           {"a b y\n7 1 2 0\n2 3 4 1\n40 5 6 0\n", "line 1 has 3 names for 4 columns"},
           {"a,b,y\n1,5,2,5,0\n3,5,4,5,1\n", "commas could be decimal points"},
           {"1,5 no\n2,5 yes\n", "the comma or the space"},
           {"1,2,no\n3,4,\"yes\n5,6,no\n", "line 2: a quotation mark"},
           {years, "line 1 could be a header"}}) {
    EXPECT_TRUE(Refused(ParseDataset(text), kBadInput, words)) << text;
  }
}

TEST(Datasets, MistakesNameTheirPlace) {
  EXPECT_TRUE(Refused(ParseDataset("a,b,y\n1,2,0\n3,,1\n"), kBadInput, "line 3, column 2"));
  EXPECT_TRUE(Refused(ParseDataset("1,x,0\n3,4,1\n5,6,0\n"), kBadInput, "line 1, column 2"));
  EXPECT_TRUE(Refused(ParseDataset("1,2,0\n3,1\n5,6,1\n"), kBadInput, "line 2 has 2 cells"));
  EXPECT_TRUE(Refused(ParseDataset("1,234;0\n2,500;1\n"), kBadInput, "line 1: the comma"));
  EXPECT_TRUE(Refused(ParseDataset("1,2,0\n3,4,NA\n5,6,1\n"), kBadInput, "line 2: the label"));
  EXPECT_TRUE(Refused(ParseDataset("1,2,0\n3,4,0\n"), kBadInput, "1 different labels"));
  EXPECT_TRUE(Refused(ParseDataset("0,1.5\n1,2.5\n0,3.5\n"), kBadInput, "not look like a label"));
  EXPECT_TRUE(Refused(ParseDataset("\n"), kBadInput, "no rows"));
}

}  // namespace
}  // namespace gradus::cli
