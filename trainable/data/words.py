"""The words of a caption or a prompt, and which of them were made up to name a subject."""

import re

SMALL_WORDS = frozenset(
    """
    a an the of and is my above across against among at behind beneath beside by during in inside near on outside over
    through under underneath wearing with photo picture image
    """.split()
)
# These ask for a kind of picture, and not for anything in it.
_QUALITY_WORDS = frozenset(
    """
    photograph photography raw realistic photorealistic masterpiece best high highest highly quality res highres
    absurdres resolution ultra very extremely detailed detail details sharp focus professional beautiful amazing hd uhd
    hdr 4k 8k dslr solo 1girl 1boy score_9 score_8_up score_7_up sfw nsfw
    """.split()
)
_PLACE_WORDS = frozenset(
    """
    against at background backdrop behind beside by in indoors inside near on outdoors outside under
    """.split()
)
_IGNORED_WORDS = SMALL_WORDS | _QUALITY_WORDS
_MOST_WORDS_OF_A_SUBJECT = 4  # as in "sks grey stuffed animal"
_ABBREVIATIONS = frozenset("bw cg cgi dr jpg mm mr mrs ms png pov st tv vhs".split())  # which only look invented

# Chinese, Japanese and Korean need no space beside a trigger word, so each of their characters is a word.
_SPACELESS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W{_SPACELESS}]"
_WORD = re.compile(rf"<[\w-]+>|\[\w\]|[{_SPACELESS}]|{_LETTER}+")
_NO_WORD = re.compile(r":\s*-?[\d.]+\s*(?=[)\]>])|['\u2019]s\b")  # the ends of (word:1.2) and of Anna's
_INVENTED = re.compile(
    r"""
    <.+> | \[.\]                              # <my-toy>, [V]
    | [b-df-hj-np-tv-xz]{2,}                  # sks
    | [a-z]*[b-df-hj-np-tv-z]{2}[xzq]         # ohwx
    | [a-z]+\d[a-z\d]*                        # p3r5on, but not 35mm
    """,
    re.VERBOSE,
)


def words_of(text: str) -> list[str]:
    """The words that say what a picture shows, in lower case."""
    return [word.casefold() for word in as_written(text)]


def as_written(text: str) -> list[str]:
    """The words that say what a picture shows, with their capitals."""
    words = _WORD.findall(_NO_WORD.sub("", text))
    return [word for word in words if word.casefold() not in _IGNORED_WORDS]


def has_the_phrase(text: str, phrase: str) -> bool:
    """Whether a text has these very words, and not just their letters, as "desks" has those of "sks"."""
    letter = rf"[^\W_{_SPACELESS}]"  # tokenizers split the tag sks_dog at its underscore
    no_letter_before = f"(?<!{letter})" if re.match(letter, phrase[:1]) else ""
    no_letter_after = f"(?!{letter})" if re.match(letter, phrase[-1:]) else ""
    return re.search(no_letter_before + re.escape(phrase) + no_letter_after, text) is not None


def names_a_place(caption: str) -> bool:
    """Whether a caption may say where its picture was taken. Any long caption may, and so may a list of tags."""
    has_a_place_word = not _PLACE_WORDS.isdisjoint(_WORD.findall(caption.casefold()))
    is_long = len(words_of(caption)) > _MOST_WORDS_OF_A_SUBJECT
    has_tags = "," in caption.strip(", ")
    return has_a_place_word or is_long or has_tags


def invented_words(text: str) -> set[str]:
    """The words of a text that look like trigger words, such as sks, TOK or <my-toy>, in lower case."""
    invented = {word for word in words_of(text) if _INVENTED.fullmatch(word)}
    if not text.isupper():  # where every word is in capitals, they mark nothing
        invented |= {word.casefold() for word in as_written(text) if re.fullmatch("[A-Z]{3,}", word)}
    return invented - _ABBREVIATIONS
