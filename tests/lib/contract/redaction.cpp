#include "lib/contract/record/redaction.h"

#include <doctest/doctest.h>

namespace xlaunch {
namespace {

TEST_CASE("secrets are taken out of text") {
  const Redactor redactor({}, {});
  const std::string token = "hf_" + std::string(34, 'x');
  for (const auto& [given, expected] : std::vector<std::pair<std::string, std::string>>{
           {"train --token abc --lr 3", "train --token *** --lr 3"},
           {"export DB_PASSWORD='a b'; run", "export DB_PASSWORD='***'; run"},
           {R"({"apiKey": "abc", "lr": "3"})", R"({"apiKey": "***", "lr": "3"})"},
           {"Authorization: Bearer abc\nnext", "Authorization: Bearer ***\nnext"},
           {"cannot open s3://id:a/b@c@bucket/run", "cannot open s3://***@bucket/run"},
           {"https://abc@host/a@b", "https://***@host/a@b"},
           {"https://host/x?sv=1&sig=abc%3D&se=2", "https://host/x?sv=1&sig=***&se=2"},
           {"got " + token + ", which", "got ***, which"},
           {"--secret=\"", "--secret=\""},
           {"bad \xff", "bad \uFFFD"}}) {
    CHECK(redactor.text(given) == expected);
  }
  for (const char* plain :
       {"--max-tokens 4096 --tokenizer gpt2 --key-size big --eos-token 2", "unknown key: width",
        "https://host/a@b", "hf_gpt2_small_on_wikitext_103", "--use-auth --out x", "token="}) {
    CHECK(redactor.text(plain) == plain);
  }
}

TEST_CASE("a secret is found again where it has no name") {
  const std::vector<std::string> command = {
      "train", "--password", "two words", "api_key=a&b c 123", "--sort-key", "loss"};
  const Redactor redactor(
      command,
      {{"HF_TOKEN", "0123456789"}, {"PROXY", "http://me:letmein@proxy"}, {"PWD", "/home/someone"}});
  CHECK(redactor.command(command) ==
        std::vector<std::string>{"train", "--password", "***", "api_key=***", "--sort-key", "***"});
  CHECK(redactor.text("two words, a&b c 123, 0123456789, letmein; loss in /home/someone") ==
        "***, ***, ***, ***; loss in /home/someone");
}

}  // namespace
}  // namespace xlaunch
