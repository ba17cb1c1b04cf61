"""Where a gene lies, from a BED, GTF or GFF3 file."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from mrjax.errors import InputError
from mrjax.gwas.formats.builds import named_in
from mrjax.gwas.io.blocks import existing
from mrjax.gwas.io.compressed import text_blocks
from mrjax.gwas.io.keys import chromosomes
from mrjax.gwas.read.regions import Region
from mrjax.runtime.files import StrPath

_NAME_ATTRIBUTE = re.compile(r'(?:^|;)\s*(?:gene_name|gene_id|gene|Name|ID)[ =]"*(?:gene[:-])?([^";]+)')
_VERSION = re.compile(r"(?<=\d{6})\.\d+$")
_SEPARATOR = re.compile(r'["\s,;]+')
# Records of one name that lie further apart than this are different genes.
_LONGEST_GENE = 3_000_000


class Gene(NamedTuple):
    """A gene's span, and the genome build that the file's header or name states."""

    region: Region
    build: str | None


def find_gene(name: str, path: StrPath) -> Gene:
    """The span of all the records of a gene, named by its symbol or its ID, in any case."""
    file, wanted = existing(path), _key(name)
    if not wanted:
        raise InputError("The gene's name is empty.")
    blocks = text_blocks(file)
    first = next(blocks, b"")
    header = " ".join(re.findall(r"(?m)^#.*", first[:5000].decode("utf-8-sig", "replace")))
    spans = [
        span for line in _lines_with(wanted, chain([first], blocks)) if (span := _span(line, wanted, file))
    ]
    if not spans:
        raise InputError(
            f"{file} has no gene {name} on a chromosome. It should be a GTF or GFF3 file, or a BED file "
            "with the gene's name in its fourth column."
        )
    # A gene of the pseudoautosomal region is listed on Y too, but studies place its variants on X.
    spans = [span for span in spans if span.chrom != 24] or spans
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    if len({span.chrom for span in spans}) > 1 or (len(set(spans)) > 1 and end - start > _LONGEST_GENE):
        raise InputError(
            f"{file} has {name} in several places, such as {min(spans)} and {max(spans)}. Give the gene's "
            "ID, or the region itself (--region)."
        )
    return Gene(Region(spans[0].chrom, start, end), named_in(header) or named_in(file.name))


def _key(name: str) -> str:
    return _VERSION.sub("", name.strip().lower())


def _lines_with(word: str, blocks: Iterator[bytes]) -> Iterator[str]:
    """A whole annotation has a gigabyte of text, so only the lines that mention the gene are parsed."""
    needle = word.encode()
    for block in blocks:
        lowered, end = block.lower().replace(b"\r", b"\n"), 0
        while (found := lowered.find(needle, end)) >= 0:
            end = lowered.find(b"\n", found) % (len(block) + 1)
            yield block[lowered.rfind(b"\n", 0, found) + 1 : end].decode("utf-8-sig", "replace")


def _span(line: str, wanted: str, file: Path) -> Region | None:
    """The place of a record, if it is the wanted gene's."""
    fields = line.split("\t")
    if line.startswith(("#", "track", "browser")):
        return None
    if len(fields) >= 9 and fields[3].strip().isdecimal() and not fields[1].strip().isdecimal():
        names, limits, offset = _NAME_ATTRIBUTE.findall(fields[8]), fields[3:5], 0
    else:
        fields = _SEPARATOR.split(line.strip('" \t'))
        names, limits, offset = fields[3:], fields[1:3], 1  # BED counts its start from 0.
    if wanted not in map(_key, names):
        return None
    if not all(limit.strip().isdecimal() for limit in limits) or int(limits[0]) > int(limits[1]):
        raise InputError(f"{file} does not give a start and an end in this line: {line[:200]!r}")
    chrom = int(chromosomes(pa.array([fields[0]]))[0])
    return Region(chrom, int(limits[0]) + offset, int(limits[1])) if chrom else None
