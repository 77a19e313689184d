"""Tables that Spark wrote with Hudi 0.14 to 1.1, each with the rows that Spark reads from it."""

import os
import re
import shutil
import zipfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from readers import READ_OPTIMIZED, SNAPSHOT, as_of
from server import Server
from shared_table import rows_by_name

ROOT = os.environ.get("GREBE_SAMPLE_TABLES")
SAMPLES = Path(ROOT or "", "hudi")
READABLE = sorted(it.parent.name for it in SAMPLES.glob("*/snapshot.parquet")) if ROOT else ["none"]
WRITABLE = [name for name in READABLE if not re.search("v6|empty|no_metafields", name)]

pytestmark = pytest.mark.skipif(not ROOT, reason="GREBE_SAMPLE_TABLES names no folder of tables")


@pytest.fixture
def unpack(table, tmp_path):
    def unpack_sample(name):
        with zipfile.ZipFile(SAMPLES / name / "table.zip") as archive:
            archive.extractall(tmp_path)
        shutil.move(
            min(tmp_path.rglob(".hoodie/hoodie.properties"), key=depth).parents[1], table.path
        )
        return table

    return unpack_sample


def depth(path):
    return len(path.parts)


def stored(name, answer="snapshot"):
    return pq.read_table(SAMPLES / name / f"{answer}.parquet")


def stored_rows(name):
    return rows_by_name(stored(name).to_batches())


def set_property(sample, name, value):
    with (sample.path / ".hoodie" / "hoodie.properties").open("a") as properties:
        properties.write(f"\n{name}={value}\n")


@pytest.mark.parametrize("name", READABLE)
def test_a_sample_gives_sparks_rows_and_keeps_every_byte(unpack, name):
    sample = unpack(name)
    before = sample.digests()
    sample.attach()
    for query, answer in [(SNAPSHOT, "snapshot"), (READ_OPTIMIZED, "read_optimized")]:
        assert sample.grebe_rows(query) == rows_by_name(stored(name, answer).to_batches())

    # Whichever column is a key or names partitions, pruning by it must lose no row.
    rows = stored(name)
    for field in rows.schema:
        if field.type in ("string", "int32", "int64") and rows[field.name][0].is_valid:
            value = rows[field.name][0].as_py()
            wanted = rows.filter(pc.field(field.name) == value).to_batches()
            assert sample.grebe_rows(where=f"{field.name} = {value!r}") == rows_by_name(wanted)
    sample.detach()
    assert sample.digests() == before


@pytest.mark.parametrize(
    "name",
    [
        "cow_v6_simplekeygen_nonhivestyle_overwritetable",
        "mor_v6_nonpartitioned_rollback",
        "mor_v8_trips_8i3u1d",
        "mor_v9_txns_complex_nometa",
    ],
)
def test_time_travel_and_incremental_queries_give_what_sparks_do(unpack, name):
    unpack(name).attach().check_every_past_query()


@pytest.mark.parametrize(
    "name", ["cow_v6_nonpartitioned", "mor_v6_trips_8i3d", "mor_v9_txns_simple_meta"]
)
def test_the_change_feed_adds_up_to_the_snapshot(unpack, name):
    feed = "SELECT before, after FROM hudi_table_changes('{t}', 'cdc', 'earliest') ORDER BY ts_ms"
    images = []
    for change in unpack(name).attach().in_grebe(feed).to_pylist():
        if change["before"]:
            images.remove(change["before"])
        if change["after"]:
            images.append(change["after"])
    assert len(images) == len(stored(name))


def test_a_table_with_no_commit_takes_its_first_from_grebe(unpack):
    sample = unpack("cow_v8_empty").attach()
    sample.in_grebe("INSERT INTO {t} (id) VALUES (1), (2)")
    assert len(sample.agreed_rows()) == 2


@pytest.mark.parametrize("name", WRITABLE)
def test_an_upsert_finds_sparks_keys_and_folders(unpack, name):
    sample = unpack(name).attach()
    upsert = "INSERT INTO {t} SELECT * FROM {t}"
    if (sample.path / ".hoodie" / "metadata").exists():
        sample.refuses(upsert, "delete_metadata_table")
        sample.in_grebe("CALL delete_metadata_table(table => '{t}')")
    keys = sample.in_grebe("SELECT DISTINCT _hoodie_partition_path, _hoodie_record_key FROM {t}")
    sample.in_grebe(upsert)
    times = sample.in_grebe("SELECT DISTINCT _hoodie_commit_time FROM {t}").column(0)
    assert times.to_pylist() == [sample.commits()[-1][0]]
    # One sample has a key twice, which the upsert leaves once.
    rows = sample.agreed_rows()
    assert len(rows) == len(keys)
    assert all(row in stored_rows(name) for row in rows)


def test_a_timeline_in_local_time_goes_on_in_the_servers_zone(
    unpack, binary, tmp_path, monkeypatch
):
    def now_in_seoul():
        return datetime.now(timezone(timedelta(hours=9))).strftime("%Y%m%d%H%M%S")

    sample = unpack("cow_v8_nonpartitioned")
    monkeypatch.setenv("TZ", "KST-9")
    with Server(binary, tmp_path, f"--allow-location={sample.path.parent}") as sample.server:
        before = now_in_seoul()
        sample.attach().in_grebe("DELETE FROM {t} WHERE id = 1")
        requested, _ = sample.commits()[-1]
        assert before <= requested[:14] <= now_in_seoul()


def test_a_torn_last_block_is_passed_over(unpack):
    name = "mor_v6_trips_8i3d"
    sample = unpack(name)
    (log,) = sample.logs()
    log.write_bytes(log.read_bytes() + log.read_bytes()[:-20])
    assert sample.attach().grebe_rows() == stored_rows(name)


def test_blocks_that_were_appended_to_one_log_are_told_apart(unpack):
    name = "mor_v6_nonpartitioned_rollback"
    sample = unpack(name)
    failed, rollback, good = sample.logs()
    blocks = [failed.read_bytes(), b"#HUDI#torn", rollback.read_bytes(), good.read_bytes()]
    good.write_bytes(b"".join(blocks))
    failed.unlink()
    rollback.unlink()
    assert sample.attach().grebe_rows() == stored_rows(name)


def test_files_of_instants_that_version_6_archived_count(unpack):
    name = "mor_v6_nonpartitioned_rollback"
    sample = unpack(name)
    first = sample.files("*.deltacommit")[0].stem
    for path in (sample.path / ".hoodie").glob(f"{first}.*"):
        path.unlink()
    # The rolled-back block is now older than the timeline, so only its rollback block hides it.
    assert sample.attach().grebe_rows() == stored_rows(name)
    sample.refuses(f"SELECT * FROM {as_of('20200101000000000').source}", "oldest")


@pytest.mark.parametrize("harm", ["delete", "truncate"])
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("mor_v6_trips_8i3d", ".*.log.*"),
        ("mor_v8_trips_8i3u1d", ".*.log.*"),
        ("mor_v6_trips_8i1u", "*.parquet"),
        ("cow_v8_nonpartitioned", "*.parquet"),
    ],
)
def test_a_damaged_file_is_data_loss_with_its_path(unpack, name, pattern, harm):
    sample = unpack(name)
    victim = max(sample.files(pattern), key=lambda path: re.search(r"\d{17}", path.name)[0])
    if harm == "delete":
        victim.unlink()
    else:
        victim.write_bytes(victim.read_bytes()[:-30])
    with pytest.raises(Exception, match=re.escape(victim.name)) as failure:
        sample.attach()
    assert "DataLoss" in str(failure.value)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("hoodie.table.version", "5"),
        ("hoodie.table.version", "10"),
        ("hoodie.table.base.file.format", "ORC"),
        ("hoodie.table.base.file.format", "HFILE"),
        ("hoodie.compaction.payload.class", "com.example.Payload"),
        ("hoodie.record.merge.mode", "CUSTOM"),
        ("hoodie.table.partial.update.mode", "FILL_UNAVAILABLE"),
        ("hoodie.bootstrap.base.path", "/elsewhere"),
    ],
)
def test_what_cannot_be_read_right_is_refused_by_name(unpack, setting, value):
    sample = unpack("mor_v9_txns_simple_nometa")
    set_property(sample, setting, value)
    with pytest.raises(Exception, match=f" {value}"):
        sample.attach()


def test_lance_is_refused_by_name(unpack):
    with pytest.raises(Exception, match="LANCE"):
        unpack("cow_v9_lance_nonpartitioned").attach()


@pytest.mark.parametrize(
    ("name", "setting", "reason"),
    [
        ("cow_v6_nonpartitioned", None, "version 6"),
        ("cow_v8_simplekeygen_hivestyle_no_metafields", None, "no meta fields"),
        ("cow_v8_nonpartitioned", ("hoodie.table.cdc.enabled", "true"), "change data"),
        ("cow_v8_nonpartitioned", ("hoodie.table.keygenerator.class", "my.Keys"), "my.Keys"),
    ],
)
def test_what_cannot_be_written_right_is_refused_by_name(unpack, name, setting, reason):
    sample = unpack(name)
    if setting:
        set_property(sample, *setting)
    before = sample.digests()
    sample.attach().refuses("DELETE FROM {t} WHERE id = 1", reason)
    assert sample.grebe_rows(where="id > 0") == stored_rows(name)
    assert sample.digests() == before
