"""What may be wrong with a cell."""

from enum import Enum, auto


class Fault(Enum):
    NO_NUMBER = auto()
    NO_DATE = auto()
    NO_LEVEL = auto()
    NO_UNIT = auto()
    UNREADABLE = auto()  # no number, date or level, though it is not missing either
    CLAMPED = auto()
    FAR = auto()  # clamped from far away
    IMPOSSIBLE = auto()  # under the model, as a negative time is
    AS_MISSING = auto()
    AS_OTHER = auto()
    ROUNDED_UNIT = auto()
    DATE_ORDER = auto()  # a date that another format would read
    DECIMAL_COMMA = auto()
    UNKNOWN_MARK = auto()  # 1,234 or 1.234, in a file that suggests no decimal mark
    ASSUMED_POINT = auto()  # the same, where the point is usual
    COMMA_FITS = auto()  # the same, though only a decimal comma would put it within the bounds
    UNDECODED = auto()  # it holds a byte that is not UTF-8
    # Percentages that were read as fractions: those that the bounds would also hold as written, and the others.
    PERCENT_FITS = auto()
    ONLY_FRACTION_FITS = auto()
    DOLLARS = auto()
    EUROS = auto()
    POUNDS = auto()
    YEN = auto()
    RUPEES = auto()
    # Where the levels mean no and yes: the cells read as each, and other codes that often stand for one of them.
    AS_NO = auto()
    AS_YES = auto()
    CODE_TWO = auto()
    CODE_MINUS_ONE = auto()


CURRENCIES = {"$": Fault.DOLLARS, "€": Fault.EUROS, "£": Fault.POUNDS, "¥": Fault.YEN, "₹": Fault.RUPEES}
