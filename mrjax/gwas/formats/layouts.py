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
    if name.lower() == "n_miss":  # GEMMA's count of missing genotypes. PLINK's NMISS counts the others.
        return "nmissing"
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKC", name).lower())


def _positions_in(*builds: str) -> str:
    words = ("pos", "position", "bp", "basepairlocation")
    return " ".join(f"{word}{build} {build}{word}" for word in words for build in builds)


# The names that mean the same in any file, best first.
SYNONYMS: dict[str, list[str]] = {
    name: names.split()
    for name, names in {
        "snp": "rsid rsids rsnumber snprsid rs snp snpid markername markerid marker "
        "variantid id variant name chrpos chrposition",
        "chrom": "chrom chr chromosome chrname snpchr",
        "pos": "pos bp position basepairlocation basepairposition snppos "
        + _positions_in("b37", "hg19", "grch37", "build37", "b38", "hg38", "grch38", "build38"),
        "site": "chrpos chrposition chrbp",  # Chromosome and position in one cell, as in 5:1000.
        "effect_allele": "effectallele ea testedallele testallele codedallele effallele assessedallele",
        "other_allele": "otherallele oa nea noneffectallele noncodedallele noneffallele",
        "eaf": "eaf effectallelefrequency effectallelefreq effectaf",
        "other_af": "otherallelefrequency oaf neaf",
        "control_af": "afcontrols afcontrol afctrl controlaf fcon",
        "frequency": "freq frq af frequency allelefrequency allelefreq",
        "allele_count": "",
        "allele_number": "",
        "maf": "maf minoraf minorallelefrequency impmaf",
        "info": "info impinfo imputationinfo infoscore machr2",
        "beta": "beta b effect effectsize effectbeta logor logodds lnor estimate",
        "odds_ratio": "oddsratio or",
        "hazard_ratio": "hazardratio hr",
        "se": "se standarderror stderr stderror sebeta logorse stderrlogor selogor",
        "ci_low": "cilow cilower l95 or95l lower95 lower95ci ci95lower lci lci95 orlci95 orlower lowerci",
        "ci_high": "cihigh ciupper u95 or95u upper95 upper95ci ci95upper uci uci95 oruci95 orupper upperci",
        "z": "z zscore zstat zvalue",
        "mlog10p": "mlog10p log10p neglog10pvalue neglog10pval neglog10p minuslog10pval minuslog10p mlogp lp",
        "p": "p pvalue pval",
        "n": "ntotal totaln totalsamplesize samplesize nsamples numsamples nrsamples n obsct nmiss",
        "n_effective": "neff neffective effectiven",
        "n_half_effective": "neffhalf neffdiv2",
        "cases": "ncases ncase ncas nca numcases cases",
        "controls": "ncontrols ncontrol ncon nco nctrl numcontrols controls",
        "ref": "ref",
        "alt": "alt alt1",
        "test": "",
        "trait": "trait phenotype pheno traitname traitid phenotypename phenotypeid phenocode protein "
        "proteinname proteinid analyte metabolite exposure outcome",
        "gene": "gene geneid genesymbol genename",  # A trait of expression data, or else an annotation.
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
    """One tool's output. Every name is a regular expression; in a pattern, ``{}`` stands for the trait.

    A file has this layout if it has all the columns of ``signature``, or all but one and also one of the
    ``marks``. ``columns`` gives the fields that ``SYNONYMS`` would miss or mistake, as ``field=best,next``;
    ``field=`` rules a field out.
    """

    name: str
    signature: str
    columns: str = ""
    marks: str = ""  # Columns that other tools do not write.
    build: str | None = None
    log_odds: str = ""  # A column that only the output of a logistic model has.
    linear_binary: str = ""  # A column that only the output of a linear model of a 0/1 trait has.
    trait: str = ""  # The trait that is read unless another is asked for.
    only: str = ""  # For a signature of common names: the only other columns that the file may have.
    exclusive: bool = False  # Whether the usual names must not stand in for those of ``columns``.
    rejects: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # Column: its values, the reason.


_A1 = "effect_allele=a1 other_allele=a2 "
_ALLELE1 = "effect_allele=allele1 other_allele=allele2,allele0 "
_ALT = "effect_allele=alt other_allele=ref "
_UNHARMONISED = {"hmcode": ("9 14 15 16 17 18", "not harmonised by the GWAS Catalog")}
_LOW_CONFIDENCE = ("true t 1", "marked as low confidence")
# The values of hm_code for which the GWAS Catalog exchanged the author's alleles.
CATALOG_FLIPS = ("2", "4", "6", "8", "11", "13")


def _twosamplemr(role: str) -> Layout:
    names = {field: key(field) for field in ("effect_allele", "other_allele", "eaf", "beta", "se")}
    names |= {"p": "pval", "n": "samplesize", "cases": "ncase", "controls": "ncontrol"}
    return Layout(
        f"TwoSampleMR {role}",
        f"effectallele{role} (beta|or|z){role}",
        " ".join(f"{field}={name}{role}" for field, name in names.items())
        + f" chrom=chr{role},chr pos=pos{role},pos trait=id{role},{role} gene={role}",
        rejects={f"mrkeep{role}": ("false f 0", "mr_keep is false")},
    )


# The first that fits is taken.
LAYOUTS = (
    Layout(
        "GWAS Catalog, legacy harmonised",
        "hmeffectallele hmotherallele hmcode",
        "snp=hmrsid,hmvariantid chrom=hmchrom pos=hmpos effect_allele=hmeffectallele beta=hmbeta z= "
        "other_allele=hmotherallele odds_ratio=hmoddsratio ci_low=hmcilower ci_high=hmciupper "
        "eaf=hmeffectallelefrequency other_af= frequency= control_af=",
        marks="hmbeta|hmoddsratio",
        build="GRCh38",
        exclusive=True,
        rejects=_UNHARMONISED,
    ),
    # The Catalog turns only the standard columns with the alleles.
    Layout(
        "GWAS Catalog, harmonised",
        "effectallele hmcode",
        "z=zscore other_af= frequency= control_af=",
        build="GRCh38",
        rejects=_UNHARMONISED,
    ),
    Layout(
        "GWAS Catalog, associations",
        "strongestsnpriskallele oddsratio",
        "effect_allele=strongestsnpriskallele",
        build="GRCh38",
    ),
    Layout("Million Veteran Program", "effectallele|ea alt r2 numcases|numsamples|qpval", "info=r2 eaf=af"),
    Layout("GWAS-SSF", "chromosome basepairlocation effectallele otherallele standarderror"),
    Layout(
        "GWAS-VCF",
        "chrom pos ref alt format es",
        _ALT + "snp=rsid,id beta=es eaf=af z=ez n=ss,ns cases=nc info=si",
    ),
    Layout("PLINK 1", "snp a1 test nmiss stat", _A1 + "z=stat test=test", marks="nmiss|stat"),
    Layout(
        "PLINK 2",
        "id a1 obsct",
        "effect_allele=a1 other_allele=omitted,ax z=[tz]stat,torfstat,zorfstat "
        "test=test cases=casect controls=ctrlct",
        marks="obsct|errcode|firth|omitted",
        log_odds="firth|zstat",
    ),
    Layout(
        "REGENIE",
        "chrom genpos id allele0 allele1",
        _ALLELE1 + "pos=genpos eaf=a1freq test=test",
        marks="log10p|extra",
        log_odds="ncases",
        rejects={"extra": ("test_fail", "the test failed")},
    ),
    Layout(
        "SAIGE",
        "allele1 allele2 a[cf]allele2 beta",
        "effect_allele=allele2 other_allele=allele1",
        marks="a[cf]allele2|pvaluena|isspa(converge)?|vart(star)?",
        log_odds="pvaluena|ncases?|afcases?",
    ),
    Layout(
        "BOLT-LMM",
        "allele1 allele0 pboltlmm(inf)?|plinreg",
        _ALLELE1 + "p=pboltlmminf,pboltlmm,plinreg",
        marks="fmiss|pboltlmm(inf)?",
    ),
    Layout(
        "GEMMA",
        "rs ps allele1 allele0 af",
        _ALLELE1 + "pos=ps eaf=af n=nobs p=pwald,plrt,pscore",
        marks="p(wald|lrt|score)|lremle",
    ),
    Layout(
        "METAL, standard errors",
        "markername allele1 allele2 effect stderr",
        _ALLELE1 + "mlog10p=logp",
        marks="direction|freqse|hetisq",
    ),
    Layout(
        "METAL, sample sizes",
        "markername allele1 allele2 weight zscore",
        _ALLELE1 + "n=n,weight mlog10p=logp",
        marks="direction|freqse|hetisq",
    ),
    Layout(
        "GCTA fastGWA",
        "chr snp pos a1 a2 af1 beta",
        _A1,
        marks="af1|pnospa",
        log_odds="pnospa",
        rejects={"converge": ("0", "the model did not converge")},
    ),
    Layout("GCTA-COJO", "snp|rsid a1 a2 freq b se p|pval(ue)?", _A1 + "eaf=freq"),
    Layout(
        "FinnGen",
        "chrom pos ref alt rsids sebeta",
        _ALT + "eaf=afalt,maf maf=",
        marks="nearestgenes|afaltcases",
        build="GRCh38",
        log_odds="afaltcases|mafcases",
    ),
    Layout(
        "Neale lab, round 2",
        "variant minorallele ncompletesamples beta",
        "effect_allele=variant other_allele=variant n=ncompletesamples allele_count=ac",
        marks="ytx",
        build="GRCh37",
        linear_binary="expectedcaseminorac",
        rejects={"lowconfidencevariant": _LOW_CONFIDENCE},
    ),
    Layout(
        "Pan-UK Biobank",
        "chr pos ref alt lowconfidence(afr|amr|csa|eas|eur|mid) beta[a-z]+",
        _ALT + "beta=beta{} se=se{} mlog10p=neglog10pval{} eaf=af{} control_af=afcontrols{}",
        marks="neglog10pval(afr|amr|csa|eas|eur|mid)",
        build="GRCh37",
        log_odds="afcases.+",
        trait="eur",
        rejects={"lowconfidence{}": _LOW_CONFIDENCE},
    ),
    Layout(
        "PGC daner",
        r"snp a1 a2 frqa\d+ frqu\d+",
        _A1 + r"control_af=frqu\d+",
        marks=r"frq[au]\d+",
        log_odds="or",
    ),
    Layout("PGC daner, public", "snp a1 a2 ngt nca nco", _A1 + "eaf=hrcfrqa1", marks="ngt", log_odds="nca"),
    Layout("PGC sumstats", "id a1 a2 fcas fcon", _A1, marks="fcas|fcon", log_odds="fcas"),
    Layout("PGC sumstats, z-scores", "id a1 a2 freq neff dire", _A1 + "eaf=freq", marks="dire"),
    Layout(
        "GIANT 2014",
        "markername allele1 allele2 freqallele1hapmapceu",
        _ALLELE1 + "eaf=freqallele1.+",
        marks="freqallele1hapmapceu",
    ),
    Layout("GIANT 2015", "snp a1 a2 freq1hapmap", _A1 + "eaf=freq1hapmap", marks="freq1hapmap"),
    Layout("GIANT 2018", "testedallele otherallele freqtestedallele.*", "eaf=freqtestedallele.*"),
    Layout(
        "GLGC 2021",
        "ref alt pooledaltaf effectsize",
        _ALT + "eaf=pooledaltaf mlog10p=pvalueneglog10",
        marks="pooledaltaf|pvalueneglog10gc",
    ),
    Layout(
        "COVID-19 HGI",
        "ref alt (all)?invvarmetabeta (all)?invvarmetasebeta",
        _ALT + "beta=(all)?invvarmetabeta se=(all)?invvarmetasebeta p=(all)?invvarmetap eaf=allmetaaf "
        "n=allmetasamplen n_effective=allinvvarmetaeffective cases=allinvvarmetacases "
        "controls=allinvvarmetacontrols",
        marks="allmeta(n|af)",
        log_odds="allinvvarmetacases|ncase",
    ),
    Layout(
        "ENIGMA",
        "effectallele noneffectallele freqeuropean1000genomes",
        "eaf=freqeuropean1000genomes site=chrbp.*",
    ),
    Layout("SSGAC", "markername chr pos a1 a2 beta se pval", _A1),
    Layout("deCODE", "name rsids effectallele otherallele impmaf", marks="impmaf", build="GRCh38"),
    Layout(
        "eQTLGen",
        "snpchr snppos assessedallele nrcohorts",
        "trait=gene gene=genesymbol",
        marks="nrcohorts|bonferronip",
        build="GRCh37",
    ),
    Layout(
        "GTEx",
        "variantid slope slopese",
        "snp=rsid.*,variantid effect_allele=variantid other_allele=variantid site=variantid beta=slope "
        "se=slopese p=pvalnominal eaf=af trait=phenotypeid,geneid gene=genename",
        marks="tssdistance|pvalnominal",
    ),
    Layout(
        "eQTL Catalogue",
        "moleculartraitid ref alt ac an",
        _ALT + "allele_count=ac allele_number=an info=r2 trait=moleculartraitid",
        marks="moleculartrait(object)?id",
        build="GRCh38",
    ),
    _twosamplemr("exposure"),
    _twosamplemr("outcome"),
    Layout("MR-APSS", "snp a1 a2 z n chi2 p", _A1),
    Layout(
        "LDSC", "snp|rsid a1 a2 z(score)?", _A1, only="n|ntotal|neff|samplesize|ncas|ncon|frq|info|p|chisq"
    ),
)
UNKNOWN = Layout("unlisted", "")
