import gc
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import mrjax as mr
from mrjax.gwas.formats.parquet_index import footer_checksum, read_index
from mrjax.gwas.io.keys import id_keys


@pytest.fixture(scope="module")
def study(genome):
    """With a few variants that have no rsID, and in no order of position within a chromosome."""
    gwas = mr.read_gwas(genome.outcome)
    rows = gwas.variants.sample(frac=1, random_state=0).sort_values("chrom", kind="stable", ignore_index=True)
    unnamed = rows["chrom"].astype(str) + ":" + rows["pos"].astype(str)
    return replace(gwas, variants=rows.assign(snp=rows["snp"].where(rows.index % 7 > 0, unnamed))), rows


@pytest.fixture
def cleaned(study, tmp_path):
    mr.write_gwas(study[0], tmp_path / "clean.parquet")
    return tmp_path / "clean.parquet"


@pytest.mark.parametrize("named", [True, False])
def test_a_look_up_gives_what_reading_all_gives(study, cleaned, monkeypatch, named):
    keep = study[1].iloc[[0, 1, 2047, 2048, 20_006, 20_007, -1]][["snp", "chrom", "pos"]]
    keep = keep if named else keep.assign(snp=[f"site{i}" for i in range(len(keep))])
    with monkeypatch.context() as patch:
        patch.delattr(pq.ParquetFile, "iter_batches")
        found = mr.read_gwas(cleaned, keep=keep)
    assert found.variants["z"].tolist() == study[1]["z"][keep.index].tolist()
    assert found.variants["snp"].tolist() == keep["snp"].tolist()
    assert (found.ledger.steps[-1].read, found.ledger.steps[-1].kept) == (39_600, 7)


def test_a_footer_is_freed_without_waiting_for_the_collector(study, cleaned):
    gc.collect()
    gc.disable()
    try:
        mr.read_gwas(cleaned, keep=study[1][:5])
        assert not any(type(item) is pq.FileMetaData for item in gc.get_objects())
    finally:
        gc.enable()


def test_other_readers_see_a_plain_table(study, cleaned):
    assert_frame_equal(mr.read_gwas(cleaned).variants, study[0].variants)
    assert pd.read_parquet(cleaned)["z"].equals(study[0].variants["z"])


def test_an_index_that_no_longer_fits_is_not_used(study, cleaned, tmp_path):
    keep, rewritten = study[1][1:6][["snp"]], tmp_path / "rewritten.parquet"
    pq.write_table(pq.read_table(cleaned).take(np.arange(39_600)[::-1]), rewritten, row_group_size=2048)
    content = bytearray(cleaned.read_bytes())
    start = len(content) - pq.read_metadata(cleaned).serialized_size - 8 - 4 * 39_600
    content[start : start + 100] = bytes(100)
    cleaned.write_bytes(content)
    for path in (cleaned, rewritten):
        assert read_index(path, pq.read_metadata(path)) is None
        assert set(mr.read_gwas(path, keep=keep).variants["snp"]) == set(keep["snp"])


def test_the_footer_tells_a_change_of_sign(study, cleaned, tmp_path):
    gwas, other = study[0], tmp_path / "other.parquet"
    mr.write_gwas(replace(gwas, variants=gwas.variants.eval("z = -z")), other)
    assert footer_checksum(cleaned) != footer_checksum(other) is not None


def test_the_hash_of_stored_indexes_stays_the_same():
    assert id_keys(pa.array(["rs7903146", "10:114758349:C:T:and:more"])).astype("<u4").tolist() == [
        3513222356,
        3044660353,
    ]
