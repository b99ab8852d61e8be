// Every value here is made up.
#include "base/secrets.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/json.h"

namespace torchpulse {
namespace {

using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string>;

// "Q7z" marks what must go.
const auto kIsClean = Not(HasSubstr("Q7z"));

TEST(SecretsInText, AreHidden) {
  for (const char* text : {
           "https://h.example/d.tar?v=1&token=Q7z",
           "403 for url: https://h.example/d?sv=2020&sig=Q7z%2Bab&se=1",
           "https://b.example/k?X-Amz-Credential=Q7z%2F1&X-Amz-Signature=Q7z",
           "https://h.example/cb#access_token=Q7z",
           "postgres://u:p@Q7z@h/db",
           "redis://:Q7z/a@h:6379/0",
           "https://Q7z@git.example/a/b.git",
           "https://a.example/x,https://me:Q7z@b.example/y",
           "dial me:Q7z@tcp(db:3306)/app",
           "https://hooks.example/services/T000/B000/Q7zaaaab",
           "https://api.example/bot123:AAHQ7zx9Lk2mPq8Rt5Vw3/send",
           R"({"api_key": "Q7z", "lr": 1})",
           R"({"db": {"clientSecret":"a b Q7z"}})",
           R"("{\"password\": \"a Q7z\"}")",
           R"({"credentials": {"id": "Q7z", "pin": "Q7z"}})",
           "{'token': 'Q7zabcdef'}",
           "Authorization: Bearer Q7z",
           "sent Authorization: Basic Q7z to the host",
           "curl -H 'X-Api-Key: Q7z' -u me:Q7z h.example",
           "https://h.example/in?next=https%3A%2F%2Fa.example%2F%3Ftoken%3DQ7z",
           "Namespace(lr=0.1, token='Q7z')",
           R"({"headers": [["Authorization", "Bearer Q7z"]], "auth": {"pass": "Q7z"}, "api_keys": ["Q7z"]})",
           "<password>a Q7z</password> api_key_prod=Q7z",
           "token: Q7z",
           "  api_key .............. Q7z",
           "| password | Q7z |",
           "mongo_pass: aQ7zb8cd",
           "me:Q7z@10.0.0.1",
           "Cookie: a=1; session=Q7z",
           "db:\n  password: two words Q7z\n",
           "Server=h;Uid=me;Pwd=Q7z;",
           "export PGPASSWORD=Q7z && python t.py --wandb.key Q7z --password 'a Q7z' --secret=\"a Q7z\"",
           "python t.py --password two\\ Q7z",
           "aws_secret_access_key = Q7z",
           "can't log in with password 'Q7z'",
           "invalid token Q7zx81kdw0 given",
           "Incorrect API key provided: sk-proj-Q7zaaaaaaaaaaaaaaaaaaaaa.",
           "wandb login 3f1c9a0be7d24c58a6b19e0f7d3c2b5a8e4fQ7z1",
           "got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.Q7z back",
           "wJa9rXUtnFEMI/K7MDENG/bPxRfiCYQ7zMPLEKEY",
           "-----BEGIN RSA PRIVATE KEY-----\nQ7z\nQ7z\n-----END RSA PRIVATE KEY-----",
       }) {
    const std::string cleaned = text_without_secrets(text);
    EXPECT_THAT(cleaned, kIsClean);
    EXPECT_EQ(text_without_secrets(cleaned), cleaned);
  }
}

TEST(SecretsInText, LeaveWhatIsAroundThem) {
  EXPECT_EQ(text_without_secrets("GET https://h.example/d?v=1&token=abc&page=2 failed"),
            "GET https://h.example/d?v=1&token=***&page=2 failed");
  EXPECT_EQ(text_without_secrets(R"({"api_key": "abc", "name": "my run"})"), R"({"api_key": "***", "name": "my run"})");
  EXPECT_EQ(text_without_secrets("t.py --token=abc --name 'my run'"), "t.py --token=*** --name 'my run'");
}

TEST(SecretsInText, AreNotSeenInOrdinaryText) {
  for (const char* text : {
           "max_tokens=5 tokenizer=gpt2 pad_token_id=0 eos_token=</s> --max-new-tokens 20 --token-file a.txt",
           "--use_auth_token True --sort-key length --token $HF_TOKEN --forward-pass fused --top-k 5",
           R"({"key": "val_loss", "token": "<|endoftext|>", "tokens": ["hello"], "auth": null})",
           R"(Missing key(s) in state_dict: "encoder.layer1.weight". Unexpected key 'fc2.bias')",
           "KeyError: 'input_ids'; the key is missing; unexpected token: something; sorted(rows, key=len)",
           "password authentication failed for user \"bob\"",
           "CUDA out of memory. Tried to allocate 2.00 GiB. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
           "(https://pytorch.org/docs/stable/notes/cuda.html#environment-variables)",
           "DataLoader worker (pid 4242) is killed by signal: Killed.",
           "Wav2Vec2ForCTCWithLMHead Qwen2VLForConditionalGeneration GPT2LMHeadModel XLMRobertaForMaskedLM",
           "Mask2FormerForUniversalSegmentation ConvNeXtV2ForImageClassification",
           "hf_hub_download hf_quantizer_configuration sk-learn-compatible-estimator",
           "/tmp/torchinductor_me/ab/cab3k2x7q5w4e6r2t7y3u5i4o6p2a7s3d5f4g6h2j7k3l5z4x6c2.py",
           "~/.cache/hub/models--a--b/snapshots/607a30d783dfa663caf39e06633721c8d4cfcd7e/config.json",
           "--revision 607a30d783dfa663caf39e06633721c8d4cfcd7e --out runs/2025-01-31_12-30-45_bs32_lr1e-4_wd01",
           "https://models.example/a/b/resolve/607a30d783dfa663caf39e06633721c8d4cfcd7e/resnet50-0676ba61.pth",
           "git+https://git.example/a/b@main https://h.example:8080/@me tcp://127.0.0.1:29500 me@h.example:data/x",
           "image:1.0@sha256:607a30d783dfa663caf39e06633721c8 --user 1000:1000 python -u train.py",
           "undefined symbol: _ZN3c104cuda9SetDeviceEi2at6native29vectorized sm90_xmma_gemm_f16f32_tilesize128x128x64",
           "pass `token=True`, or --token <token> --num-tokens 100 --key-dim 64",
           "pass=0.85, time per token: 0.0123456 ms/token=12.345678 --sig 1.5e-3 Test:Acc@1 76.1",
           "| step | token | loss |",
           "GPU-5f3c1a9e-7b2d-4c8f-9e1a-0d6b3f7c2a48",
           "  File \"a.py\", line 3, in f\n    login(token=args.token, password=secret)\nValueError: no",
       }) {
    EXPECT_EQ(text_without_secrets(text), text);
  }
}

TEST(SecretsInCode, AreHidden) {
  for (const char* code : {
           R"(password = "Q7z")",
           R"(api_key: Optional[str] = "Q7z")",
           R"(os.environ["HF_TOKEN"] = 'Q7z')",
           R"(os.environ.setdefault("WANDB_API_KEY", "Q7z"))",
           R"(secret = os.getenv("S") or b"Q7z")",
           R"(self.db_pass = """Q7z""")",
           R"(parser.add_argument("--token", type=str, help="yours", default="Q7z"))",
           R"(run(["tool", "--password", "Q7z"]))",
           R"(os.system("tool --token Q7z"))",
           R"(headers = {"Authorization": "Bearer Q7z"})",
           R"(headers = {"Authorization": "Bearer " + "Q7z"})",
           R"(get(url, auth=("me", "Q7z")))",
           R"(HTTPBasicAuth("me", "Q7z"))",
           R"(login("Q7zabcdefg"))",
           R"(wandb.login(key="Q7z9a8b7c6"))",
           R"(if password == "Q7z":)",
           R"(url = f"https://{host}/d?sig=Q7z")",
           "x = 1  # password: Q7z",
           R"(user, password = "me", "Q7z")",
           R"(self.password, self.user = "Q7z", "me")",
           R"(MYSQL_PASS = "aQ7zb8cd")",
           "API_KEY = (\n    'Q7z'\n    'Q7z'\n)",
       }) {
    EXPECT_THAT(code_without_secrets(code), kIsClean);
  }
}

TEST(SecretsInCode, AreNotSeenInOrdinaryCode) {
  for (const char* code : {
           "token = tokenizer.eos_token; key = jax.random.split(key); password = args.password",
           R"(out = model.generate(max_new_tokens=5, pad_token="[PAD]", tokenizer="bert-base-uncased"))",
           R"(token = os.environ["HF_TOKEN"]; secret = os.getenv("MY_SECRET"); password = input("Password: "))",
           R"(for key in ("query", "key", "value"): state[key] = load(key="layer1.weight"))",
           R"(headers = {"Authorization": f"{scheme} {token}"}; print("password:", password, "for", user))",
           R"(parser.add_argument("--token", "-t", default=None, help="The access token for the hub"))",
           R"(attention = query[:n]@key.T  # the key is cached, one token at a time)",
           R"(next_token = logits.argmax(-1); loss = batch["next_token"] * weights["token"])",
           R"(query, key, value = layer(x, mode="packed"); key, value = "loss", 0)",
           R"(sorted(rows, key=lambda row: row["validation_accuracy"]))",
       }) {
    EXPECT_EQ(code_without_secrets(code), code);
  }
}

TEST(SecretsInCommands, AreWholeWords) {
  EXPECT_EQ(
      without_secrets(Words{"--password", "two words", "--secret=a b", "+db.password=c d", "-u", "me:e", "--lr", "1"}),
      (Words{"--password", "***", "--secret=***", "+db.password=***", "-u", "me:***", "--lr", "1"}));
}

TEST(RandomKeys, AreFoundWithNoName) {
  std::mt19937 random(1);
  const std::string letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  for (const size_t alphabet : {16, 36, 62}) {
    int missed = 0;
    for (int i = 0; i < 500; ++i) {
      std::string key(32, ' ');
      for (char& letter : key) letter = letters[random() % alphabet];
      missed += text_without_secrets("refused " + key) != "refused ***";
    }
    EXPECT_LE(missed, 15) << alphabet;
  }
}

TEST(KnownSecrets, AreHiddenWhereverTheyAreRepeated) {
  setenv("EXAMPLE_API_KEY", "plum-Q7z", 1);
  setenv("EXAMPLE_PASSWORD", "postgres", 1);
  remember_secrets({"run", "t.py", "--token", "pear-Q7z", "--key", "val_loss"});
  EXPECT_EQ(text_without_secrets("postgres refused plum-Q7z and pear-Q7z for val_loss"),
            "postgres refused *** and *** for val_loss");
}

TEST(SecretsInFiles, LeaveLogsAndDocuments) {
  const TemporaryFolder folder;
  write_file(folder.path() / "log", "step 1\r\nHF_TOKEN=abc\nend");
  remove_secrets_from_file(folder.path() / "log");
  EXPECT_EQ(read_file(folder.path() / "log", 100), "step 1\r\nHF_TOKEN=***\nend");
  EXPECT_EQ(json_without_secrets({{"key", {1, "--token abc"}}}), (Json{{"key", {1, "--token ***"}}}));
}

TEST(AnyText, KeepsItsLines) {
  const Words pieces = {"token",
                        "password",
                        "--key",
                        "-u",
                        "login",
                        "auth",
                        "hf_",
                        "://",
                        "PRIVATE KEY-----",
                        "-----END",
                        "File \"a\", line 1",
                        "    ",
                        "x9Kq2Lm8Zp4Wv7Rt",
                        "\"",
                        "'",
                        "\\",
                        "\n",
                        " ",
                        "=",
                        ":",
                        ",",
                        "(",
                        ")",
                        "[",
                        "]",
                        "{",
                        "@",
                        "/",
                        "?",
                        "&",
                        "#",
                        ".",
                        "$",
                        "b",
                        "\xff"};
  std::mt19937 random(2);
  for (int i = 0; i < 3000; ++i) {
    std::string text;
    for (size_t count = random() % 24; count > 0; --count) text += pieces[random() % pieces.size()];
    for (const std::string& cleaned :
         {text_without_secrets(text), code_without_secrets(text), without_secrets(Words{text})[0]})
      ASSERT_EQ(std::count(cleaned.begin(), cleaned.end(), '\n'), std::count(text.begin(), text.end(), '\n')) << text;
  }
}

}  // namespace
}  // namespace torchpulse
