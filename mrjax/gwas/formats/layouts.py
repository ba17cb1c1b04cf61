"""What the columns of GWAS files mean. To support another tool, add a row to ``LAYOUTS``.

Names are compared as ``key`` spells them: in lower case, with letters and digits only.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKC", name).lower())


# The names that mean the same in any file, best first.
SYNONYMS: dict[str, list[str]] = {
    name: names.split()
    for name, names in {
        "snp": "rsid rsids rsnumber rs snp snpid markername markerid marker "
        "variantid id variant name chrpos chrposition",
        "chrom": "chrom chr chromosome chrname",
        "pos": "pos bp position basepairlocation basepairposition",
        "effect_allele": "effectallele ea testedallele testallele codedallele effallele",
        "other_allele": "otherallele oa nea noneffectallele noncodedallele noneffallele",
        "eaf": "eaf effectallelefrequency effectallelefreq",
        "other_af": "otherallelefrequency oaf neaf",
        "control_af": "afcontrols afcontrol afctrl fcon",
        "frequency": "freq frq af frequency allelefrequency allelefreq",
        "allele_count": "",
        "maf": "maf minoraf minorallelefrequency impmaf",
        "info": "info impinfo imputationinfo infoscore machr2",
        "beta": "beta b effect effectsize logor logodds lnor estimate",
        "odds_ratio": "oddsratio or",
        "hazard_ratio": "hazardratio hr",
        "se": "se standarderror stderr stderror sebeta logorse stderrlogor selogor",
        "ci_low": "cilow cilower l95 or95l lower95 lower95ci ci95lower lci lci95 orlci95 orlower lowerci",
        "ci_high": "cihigh ciupper u95 or95u upper95 upper95ci ci95upper uci uci95 oruci95 orupper upperci",
        "z": "z zscore zstat zvalue",
        "mlog10p": "mlog10p log10p neglog10pvalue neglog10pval neglog10p minuslog10pval minuslog10p mlogp lp",
        "p": "p pvalue pval",
        "n": "n samplesize ntotal totaln totalsamplesize nsamples obsct nmiss",
        "n_effective": "neff neffective effectiven",
        "n_half_effective": "neffhalf neffdiv2",
        "cases": "ncases ncase ncas nca cases",
        "controls": "ncontrols ncontrol ncon nco nctrl controls",
        "ref": "ref",
        "alt": "alt alt1",
        "test": "",
        "trait": "",
    }.items()
}

# Pairs of allele columns whose names do not say which of the two the effect belongs to.
ALLELE_PAIRS = [
    tuple(pair.split())
    for pair in (
        "a1 a2",
        "a1 a0",
        "allele1 allele2",
        "allele1 allele0",
        "alt ref",
        "alleleb allelea",
        "altallele refallele",
        "alternateallele referenceallele",
        "minorallele majorallele",
    )
]


@dataclass(frozen=True)
class Layout:
    """One tool's output. Every name is a regular expression; in ``columns``, ``{}`` stands for the trait.

    A file has this layout if it has all the columns of ``signature``. ``columns`` gives the fields that
    ``SYNONYMS`` would miss or mistake, as ``field=best,next``; ``field=`` rules a field out.
    """

    name: str
    signature: str
    columns: str = ""
    build: str | None = None
    log_odds: str = ""  # A column that only the output of a logistic model has.
    linear_binary: str = ""  # A column that only the output of a linear model of a 0/1 trait has.
    trait: str = ""  # The trait that is read unless another is asked for.
    only: str = ""  # For a signature of common names: the only other columns that the file may have.
    rejects: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # Column: its values, the reason.


_A1 = "effect_allele=a1 other_allele=a2 "
_ALLELE1 = "effect_allele=allele1 other_allele=allele2,allele0 "
_ALT = "effect_allele=alt other_allele=ref "
_UNHARMONISED = {"hmcode": ("9 14 15 16 17 18", "not harmonised by the GWAS Catalog")}


def _twosamplemr(role: str) -> Layout:
    names = {field: key(field) for field in ("effect_allele", "other_allele", "eaf", "beta", "se")}
    names |= {"p": "pval", "n": "samplesize", "cases": "ncase", "controls": "ncontrol"}
    return Layout(
        f"TwoSampleMR {role}",
        f"snp effectallele{role} beta{role}",
        " ".join(f"{field}={name}{role}" for field, name in names.items())
        + f" chrom=chr{role},chr pos=pos{role},pos trait=id{role},{role}",
        rejects={f"mrkeep{role}": ("false f 0", "mr_keep is false")},
    )


# The first that fits is taken.
LAYOUTS = (
    Layout(
        "GWAS Catalog, legacy harmonised",
        "hmeffectallele hmotherallele hmcode",
        "snp=hmrsid,hmvariantid chrom=hmchrom pos=hmpos effect_allele=hmeffectallele beta=hmbeta z= "
        "other_allele=hmotherallele odds_ratio=hmoddsratio hazard_ratio= ci_low=hmcilower ci_high=hmciupper "
        "eaf=hmeffectallelefrequency other_af= frequency= control_af=",
        build="GRCh38",
        rejects=_UNHARMONISED,
    ),
    Layout("GWAS Catalog, harmonised", "effectallele hmcode", build="GRCh38", rejects=_UNHARMONISED),
    Layout("GWAS-SSF", "chromosome basepairlocation effectallele otherallele standarderror"),
    Layout(
        "GWAS-VCF",
        "chrom pos ref alt format es",
        _ALT + "snp=rsid,id beta=es eaf=af z=ez n=ss,ns cases=nc info=si",
    ),
    Layout("PLINK 1", "snp a1 test nmiss stat", _A1 + "z=stat test=test"),
    Layout(
        "PLINK 2",
        "id a1 obsct",
        "effect_allele=a1 other_allele=omitted,ax z=[tz]stat,torfstat,zorfstat "
        "test=test cases=casect controls=ctrlct",
        log_odds="firth|zstat",
    ),
    Layout(
        "REGENIE", "chrom genpos id allele0 allele1", _ALLELE1 + "pos=genpos test=test", log_odds="ncases"
    ),
    Layout(
        "SAIGE",
        "allele1 allele2 a[cf]allele2 beta",
        "effect_allele=allele2 other_allele=allele1",
        log_odds="pvaluena|ncases?|afcases?",
    ),
    Layout("BOLT-LMM", "allele1 allele0 pboltlmm(inf)?|plinreg", _ALLELE1 + "p=pboltlmminf,pboltlmm,plinreg"),
    Layout("METAL, standard errors", "markername allele1 allele2 effect stderr", _ALLELE1 + "mlog10p=logp"),
    Layout(
        "METAL, sample sizes",
        "markername allele1 allele2 weight zscore",
        _ALLELE1 + "n=n,weight mlog10p=logp",
    ),
    Layout(
        "GCTA fastGWA",
        "chr snp pos a1 a2 af1 beta",
        _A1,
        log_odds="pnospa",
        rejects={"converge": ("0", "the model did not converge")},
    ),
    Layout("GCTA-COJO", "snp a1 a2 freq b se p", _A1 + "eaf=freq"),
    Layout(
        "FinnGen",
        "chrom pos ref alt rsids sebeta",
        _ALT + "eaf=afalt,maf maf=",
        build="GRCh38",
        log_odds="afaltcases|mafcases",
    ),
    Layout(
        "Neale lab, round 2",
        "variant minorallele ncompletesamples beta",
        "effect_allele=variant other_allele=variant n=ncompletesamples allele_count=ac",
        build="GRCh37",
        linear_binary="expectedcaseminorac",
    ),
    Layout(
        "Pan-UK Biobank",
        "chr pos ref alt lowconfidence(afr|amr|csa|eas|eur|mid) beta[a-z]+",
        _ALT + "beta=beta{} se=se{} mlog10p=neglog10pval{} eaf=af{} control_af=afcontrols{}",
        build="GRCh37",
        log_odds="afcases.+",
        trait="eur",
    ),
    Layout("PGC daner", r"snp a1 a2 frqa\d+ frqu\d+", _A1 + r"control_af=frqu\d+", log_odds="or"),
    Layout("PGC sumstats", "id a1 a2 fcas fcon", _A1, log_odds="fcas"),
    Layout("GIANT 2014", "markername allele1 allele2 freqallele1hapmapceu", _ALLELE1 + "eaf=freqallele1.+"),
    Layout("GIANT 2018", "snp testedallele otherallele freqtestedallele.*", "eaf=freqtestedallele.*"),
    Layout("SSGAC", "markername chr pos a1 a2 beta se pval", _A1),
    Layout("deCODE", "name rsids effectallele otherallele impmaf", build="GRCh38"),
    _twosamplemr("exposure"),
    _twosamplemr("outcome"),
    Layout("MR-APSS", "snp a1 a2 z n chi2 p", _A1),
    Layout("LDSC", "snp a1 a2 z", _A1, only="n|ncas|ncon|frq|info|p|chisq|chr|bp"),
)
UNKNOWN = Layout("unlisted", "")
