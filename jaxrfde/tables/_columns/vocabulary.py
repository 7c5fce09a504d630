"""What the words of a column's name, or of a cell, say about it. They are mostly English."""

import collections
import re
from collections.abc import Hashable


def _listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PEOPLE = _listed("""
    applicant author borrower buyer child client cust customer doctor donor driver employee guest
    holder household individual member owner participant passenger patient person physician player
    pupil recipient respondent seller sender student subject subscriber teacher tenant user visitor
    voter worker
""")
_RECORDS = _listed("""
    account badge booking card case claim contract device encounter invoice licence license loan
    mobile national order passport phone policy receipt record registration security serial session
    telephone ticket tracking transaction
""")
_IDS = _listed("id uid uuid guid pk identifier")
_TAGS = _listed("code hash key name nbr no nr num number ref reference")
_CONTACTS = _listed("""
    address email iban imei ip login mail mobile mrn name nhs passport phone pid rowname rownames
    ssn tel telephone username vin
""")
_NAME_PARTS = _listed("family first fore given last maiden middle nick sur")
_CATEGORIES = _listed("""
    airline airport area article borough branch brand category city class country county department
    destination diagnosis district drug genre group item language location make manufacturer model
    municipality neighborhood neighbourhood occupation place postcode product province region school
    shop site sku species state station status store town type village zip
""")
_QUANTITIES = _listed("""
    age amount area balance budget bytes cents cost count date day days distance duration epoch gdp
    hour income k minute month ms n period population price profit quantity qty quarter rank revenue
    salary sales score second seconds size step sum t time timestamp total value views volume wage
    week weight x y year z
""")
_NOTES = _listed("""
    body comment comments description details feedback memo message note notes reason remark remarks
    review summary text title
""")
_GIVEN_NAMES = _listed("""
    aaron adam ahmed aisha alan albert alex alexander ali alice amanda amy ana andrea andrew angela
    ann anna anne anthony antonio ashley barbara ben benjamin betty bob brian carl carlos carmen
    carol catherine charles charlotte chen chloe chris christopher claire daniel dave david deborah
    dennis diana donald donna dorothy edward elena elizabeth emily emma eric eva eve fatima frank
    gary george grace hannah hans helen henry ian isabel ivan jack jacob james jan jane jason jean
    jeffrey jennifer jessica joao john jonathan jorge jose joseph joshua juan julia julie justin
    karen kate kenneth kevin kim laura leo li liam linda lisa lucas lucy luis margaret maria marie
    mark martin mary matthew melissa mia michael michelle mohammed muhammad nancy nicholas nicole
    noah olga oliver olivia omar pablo patricia patrick paul pedro peter pierre priya rachel raj
    rebecca richard robert ronald rosa ruth ryan sam samuel sandra sara sarah scott sharon sofia
    sophie stephanie stephen steven susan thomas tim timothy tom victor wei william yuki zoe
""")


def words_in(name: Hashable) -> list[str]:
    """`PatientID`, `patient_id` and `patientid` all give "patient" and "id"."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]
    for tag in _IDS | _TAGS:
        stem = words[-1].removesuffix(tag) if words else ""
        if stem in _PEOPLE | _RECORDS | _NAME_PARTS and stem != words[-1]:
            return [*words[:-1], stem, tag]
    return words or [""]


def is_a_key_word(word: str) -> bool:
    """As `id` and `code` are."""
    return word in _IDS or word in _TAGS - {"name", "num", "number"}


def names_an_owner(words: list[str]) -> bool:
    """As `id` and `patient_id` do, which are keys however few their values."""
    return words[-1] in _IDS and (len(words) == 1 or words[-2] in _PEOPLE)


def suggests_a_key(words: list[str]) -> bool:
    """As `customer`, `phone` and `invoice_no` do, which may also be a few labels."""
    if words[-1] in _TAGS and len(words) > 1:
        return words[-2] in _PEOPLE | _RECORDS | _NAME_PARTS | _CONTACTS | _IDS | {"full"}
    return words[-1] in _IDS | _PEOPLE | _CONTACTS or words[0] in _IDS or words == ["unnamed"]


def names_an_identifier(words: list[str]) -> bool:
    """As `team_id` does, outright."""
    return words[-1] in _IDS


def names_a_contact(words: list[str]) -> bool:
    """As `home_phone` and `phone_no` do."""
    return not _CONTACTS.isdisjoint(words[-2:] if words[-1] in _TAGS else words[-1:])


def may_describe_a_person(words: list[str]) -> bool:
    """As `height_child` does, though `assigned_driver` names one."""
    return len(words) > 1 and words[-1] in _PEOPLE | _CONTACTS - _TAGS and words[0] not in _IDS


def is_about_people(words: list[str]) -> bool:
    return names_an_owner(words) or not (_PEOPLE | _CONTACTS).isdisjoint(words)


def names_part_of_a_name(words: list[str]) -> bool:
    return len(words) > 1 and words[-1] == "name" and words[-2] in _NAME_PARTS


def names_a_category(words: list[str]) -> bool:
    """As `town` and `product_id` do."""
    return (words[-2] if len(words) > 1 and words[-1] in _IDS | _TAGS else words[-1]) in _CATEGORIES


def names_a_quantity(words: list[str]) -> bool:
    return not _QUANTITIES.isdisjoint(words)


def names_a_measure(words: list[str]) -> bool:
    """As `spend_per_customer` and `age_of_driver` do, though they end with a person."""
    is_named = names_a_quantity(words) or not {"of", "per", "since"}.isdisjoint(words)
    return is_named and words[-1] in _PEOPLE | _CONTACTS


def ends_in_id(words: list[str]) -> bool:
    """As `PATID` does, but so does `paid`."""
    return words[-1].endswith("id")


def names_a_note(words: list[str]) -> bool:
    return words[-1] in _NOTES


def count_personal_names(texts: list[str]) -> int:
    """Such as "Mary Okafor", "Okafor, Mary" and "patient 17".

    A word that begins many, as in "St Mary" and "St Paul", is no surname.
    """
    split = [re.findall(r"\d+|[^\W\d_]+", text.casefold()) for text in texts]
    firsts = collections.Counter(words[0] for words in split if words)

    def is_name(text: str, words: list[str]) -> bool:
        if len(words) == 2 and words[0] in _PEOPLE and words[1].isdigit():
            return True
        is_surname = "," in text or firsts[words[0]] <= max(1, len(texts) // 8)
        return words[0] in _GIVEN_NAMES or (words[-1] in _GIVEN_NAMES and is_surname)

    return sum(is_name(*pair) for pair in zip(texts, split, strict=True) if len(pair[1]) > 1)
