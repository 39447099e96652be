"""Writes test/fixtures/tokenizer/added.json: the ids that `tokenizers` gives to new special tokens."""

from tokenizers import Tokenizer

from make_tokenizer import FOLDER, write

# New ones, one that is added already, one of the vocabulary, and one given twice.
TOKENS = ["<|tool|>", "</s>", "d", "<|木|>", "<|tool|>"]
TEXT = "the<|tool|> and <|木|></s><|tool"

if __name__ == "__main__":
    entries: dict[str, object] = {"tokens": TOKENS, "text": TEXT}
    for name in ("byte-level", "sentencepiece"):
        tokenizer = Tokenizer.from_file(str(FOLDER.parent / "data" / name / "tokenizer.json"))
        tokenizer.add_special_tokens(TOKENS)
        added = [tokenizer.token_to_id(token) for token in dict.fromkeys(TOKENS)]
        entries[name] = {
            "added": added,
            "ids": tokenizer.encode(TEXT).ids,
            "size": tokenizer.get_vocab_size(),
        }
    write("added.json", entries)
