"""How a fit ended: a code inside kernels, a plain word in results."""

from enum import IntEnum


class Status(IntEnum):
    """``word`` is what results show; ``advice`` says what it means and what to try."""

    advice: str

    def __new__(cls, code: int, advice: str = "") -> "Status":
        member = int.__new__(cls, code)
        member._value_ = code
        member.advice = advice
        return member

    OK = 0, "The fit converged."
    NOT_CONVERGED = 1, "The solver stopped short of a solution. Do not use the estimate."
    INVALID_INPUT = 2, "The method could not run on this input."
    TOO_FEW_INSTRUMENTS = 3, "Too few instruments remain for this method. Try a looser threshold."
    SINGULAR = 4, "The data cannot separate the model's parameters, so there is no estimate."
    WEAK_INSTRUMENTS = 5, "The instruments are too weak for the interval to be trusted."
    NO_FOREGROUND = 6, "The background explains every instrument, so the effect is not identified."
    NO_PLEIOTROPY = 7, "The variance of direct effects is estimated as zero. The estimate stands."
    ALL_FOREGROUND = 8, "Every instrument is estimated to be foreground. The estimate stands."
    NO_HERITABILITY = 9, "A trait's heritability is within two standard errors of zero, or below it."
    BACKGROUND_ADJUSTED = 10, "The estimated background was not a valid covariance and was made one."
    NO_ROOT = 11, "The estimating equations have no solution."
    SEVERAL_ROOTS = 12, "The estimating equations have several solutions. Look at the modal plot."
    AT_BOUNDARY = 13, "A parameter ended on its bound, so the standard error is only a guide."
    DEGENERATE = 14, "The data have no spread where the method needs some."
    CONSTANT = 15, "The values do not vary, so there is nothing to test."
    VARIANCE_FLOORED = 16, "The factors explain all of a variance, which was held at a small floor."
    CAP_REACHED = 17, "The number chosen is the largest allowed, so the cap decided it."
    WRONG_DIRECTION = (
        18,
        "An effect above 1 SD per SD suggests that it runs the other way. "
        "A binary trait needs its prevalence for this check.",
    )
    TOO_MANY_INSTRUMENTS = 19, "There are more instruments than this method takes. Try a stricter threshold."
    AMBIGUOUS_PATHWAY = 30, "Two groups of instruments fit about equally well. The interval spans both."
    NO_SIGNAL = 31, "No variant of the region is associated with the exposure, so there is no estimate."
    TOO_FEW_VARIANTS = 32, "The region has too few variants to tell a shared signal from a neighbouring one."
    LD_MISMATCH = 33, "Many z-scores contradict the panel's LD. Check the alleles and the panel's ancestry."
    NOT_COLOCALISED = 34, "The outcome's signal is not the exposure's, so it is no evidence of an effect."
    OUTCOME_TOO_WEAK = 35, "The outcome's signal is too weak to tell whether it is shared with the exposure."
    SIGNALS_DISAGREE = 36, "A signal colocalises, but the region's signals disagree about the effect."

    @property
    def word(self) -> str:
        return self.name.lower()


# The statuses under which an estimate stands, so that no warning is due.
HARMLESS = frozenset(status.word for status in (Status.OK, Status.NO_PLEIOTROPY, Status.ALL_FOREGROUND))


def word(code: object) -> str:
    """The plain word for a kernel's status code."""
    return Status(int(code)).word  # type: ignore[call-overload]


def advice(status: str) -> str:
    """What a status word means."""
    return Status[status.upper()].advice
