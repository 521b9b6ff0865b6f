import json
import re
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from support.athena import Athena
from support.commoncrawl import read_folder, write_records
from support.crawling import crawl, fetchman2
from support.site import Reply

from fetchman2 import UsageError
from fetchman2.commoncrawl import AthenaIndex, CdxIndex, ClusterIndex, Extract, ListRecords, Query
from fetchman2.commoncrawl.aws import endpoint_of

pytestmark = pytest.mark.slow
MAY = "CC-MAIN-2024-22"


@pytest.fixture
def athena(site, moto, mirror, tmp_path, monkeypatch):
    front = Athena(site, moto, mirror.rows, tmp_path / "table")
    monkeypatch.setenv("AWS_ENDPOINT_URL_ATHENA", front.url)
    return front


def records(query, index, **options):
    result = crawl(ListRecords(query, index=index, **options))
    assert result.exit_code == 0, result.summary()
    return [item["domain_record"] for item in result.collected]


def buckets(moto):
    return {bucket["Name"] for bucket in moto.client().list_buckets()["Buckets"]}


@pytest.mark.parametrize(
    ("options", "only_200", "count"),
    [
        ({"urls": "example.org"}, True, 4),
        ({"urls": "example.org/docs/", "match_type": "prefix"}, True, 90),
        ({"urls": "example.org", "match_type": "host"}, False, 104),
        ({"urls": ["zzz.pl/*", "*.example.org"], "limit": 63}, True, 63),
        ({"urls": "example.org/*", "since": "2024-02-19", "to": "2024-05-01T12:00"}, True, 10),
        ({"urls": ["example.org/o'brien?a=1&b=2", "example.org/x') OR ('1'='1"]}, True, 2),
        ({"urls": "*.example.org", "unique_urls": True}, True, 50),
    ],
)
def test_all_three_routes_return_the_same_records(gateway, pywb, athena, options, only_200, count):
    query = Query(**options, crawls=pywb.crawls)
    cdx, *others = [
        records(query, index, only_200=only_200)
        for index in (CdxIndex(), ClusterIndex(), ClusterIndex("s3"), AthenaIndex())
    ]
    assert len(cdx) == count
    assert others == [cdx] * 3


@pytest.mark.parametrize("early", ["CC-MAIN-2014-52", "CC-MAIN-2012"])
def test_crawls_with_no_status_or_no_parquet_index_are_found(gateway, pywb, athena, early):
    query = Query(["example.org/*", "none.org", "zzz.pl/*"], crawls=f"{pywb.url}/{early}-index")
    cdx, *others = [records(query, index) for index in (CdxIndex(), ClusterIndex(), AthenaIndex())]
    assert len(cdx) == 12
    assert others == [cdx] * 2


def test_a_condition_on_a_crawl_that_athena_lacks_is_a_failure(athena):
    command = ["cc", "download", "out", "example.org", "record", "--aggregator", "athena"]
    done = fetchman2(*command, "--cc_server", "CC-MAIN-2012", "--where", "1 = 1", expect=1)
    assert "begins at CC-MAIN-2013-20" in done.stderr


def test_a_workgroup_runs_every_statement_and_keeps_the_results(athena, moto):
    place = {"ResultConfiguration": {"OutputLocation": f"s3://{moto.new_bucket()}/"}}
    moto.client("athena").create_work_group(Name="research", Configuration=place)
    command = ["cc", "download", "out", "example.org", "record", "--aggregator", "athena"]
    fetchman2(*command, "--cc_server", MAY, "--workgroup", "research")
    assert len(read_folder("out")) == 2
    assert [asked["WorkGroup"] for asked in athena.started] == ["research"] * 4
    assert not any("ResultConfiguration" in asked for asked in athena.started)


def test_the_sql_runs_on_parquet_files_of_the_real_schema(data, athena):
    schema = json.loads(
        (data / "common-crawl/cc-index-table/cc-index-schema-flat.json").read_text()
    )
    kinds = {"integer": "int", "short": "smallint"}
    athena.columns = [(f["name"], kinds.get(f["type"], f["type"])) for f in schema["fields"][:-2]]
    assert len(records(Query("*.example.org", crawls=MAY, since="2024-01-01"), AthenaIndex())) == 50
    assert set(athena.declared) == set(athena.columns)


def test_values_are_parameters_and_no_condition_widens_the_scan(athena):
    index = AthenaIndex(where="cc.url LIKE 'http:%' OR 1 = 1")
    assert len(records(Query("example.org", crawls=MAY), index)) == 2
    [select] = athena.selects.values()
    assert "example" not in select["QueryString"]
    assert "WHERE crawl = ? AND subset IN (?) AND" in select["QueryString"]
    assert select["ExecutionParameters"][:2] == [f"'{MAY}'", "'warc'"]
    [record] = records(Query("example.org", crawls=MAY), AthenaIndex(where="url LIKE 'http:%'"))
    assert record["url"] == "http://www.example.org/"


def test_only_the_runs_own_bucket_is_deleted_and_the_bytes_scanned_are_printed(athena, moto):
    named = moto.new_bucket()
    moto.client().put_object(Bucket=named, Key="mine", Body=b"kept")
    before = buckets(moto)
    command = ["cc", "download", "out", "example.org", "record", "--aggregator", "athena"]
    command += ["--cc_server", MAY, "CC-MAIN-2024-10"]
    assert "Athena scanned 2,000,000 bytes" in fetchman2(*command).stderr
    assert buckets(moto) == before
    fetchman2(*command, "--s3_bucket", named)
    assert moto.client().get_object(Bucket=named, Key="mine")["Body"].read() == b"kept"
    assert len(read_folder("out")) == 4
    outputs = [
        select["ResultConfiguration"]["OutputLocation"] for select in athena.selects.values()
    ]
    assert ["fetchman2-athena-" in output for output in outputs] == [True, True, False, False]


def test_a_query_that_keeps_failing_is_listed_and_its_bucket_kept_for_the_retry(athena, moto):
    athena.failures, before = 2, buckets(moto)
    command = ["cc", "download", "out", "example.org", "record", "--aggregator", "athena"]
    assert "too busy" in fetchman2(*command, "--cc_server", MAY, expect=1).stderr
    assert len(buckets(moto) - before) == 1
    fetchman2("retry", "cc-out")
    fetchman2(*command, "--cc_server", MAY)
    assert (len(read_folder("out")), buckets(moto)) == (2, before)


def test_records_and_whole_files_come_from_s3(moto, mirror):
    pages = [record for record in mirror.records if "/warc/" in record["filename"]]
    for source, method in [
        (write_records(pages), "s3"),
        (f"s3://commoncrawl/{pages[0]['filename']}", "api"),
    ]:
        result = crawl(Extract(source, download_method=method))
        assert result.exit_code == 0
        assert sorted(item["url"] for item in result.collected) == sorted(p["url"] for p in pages)


def test_s3_requests_are_rightly_signed_and_a_denial_is_not_retried(moto, mirror, monkeypatch):
    def check_signatures(after):
        headers = {"Content-Type": "text/plain"}
        urlopen(Request(f"{moto.url}/moto-api/reset-auth", after, headers)).close()

    iam = moto.client("iam")
    iam.create_user(UserName="reader")
    statement = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    iam.put_user_policy(UserName="reader", PolicyName="read", PolicyDocument=policy)
    key = iam.create_access_key(UserName="reader")["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    file = write_records(mirror.records[:1])
    check_signatures(b"0")
    try:
        denied = crawl(Extract(file, download_method="s3"))
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
        allowed = crawl(Extract(file, download_method="s3"))
    finally:
        check_signatures(b"inf")
    assert (denied["failed/http_403"], denied["retried"], allowed["items"]) == (1, 0, 1)


@pytest.mark.parametrize(
    "wrong_region",
    [
        Reply("<Code>PermanentRedirect</Code>", 301, {"x-amz-bucket-region": "eu-west-1"}),
        Reply("<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>", 400),
    ],
)
def test_a_bucket_in_another_region_is_found(moto, site, mirror, monkeypatch, wrong_region):
    [page] = [record for record in mirror.records if record["url"] == "https://examples.org/"]
    stored = Path(mirror.root, page["filename"]).read_bytes()[page["offset"] :][: page["length"]]

    def answer(hit):
        if re.search(r"/\d{8}/([^/]+)/s3/", hit.headers["Authorization"])[1] != "eu-west-1":
            return wrong_region
        if hit.path != "/mine/a.warc.gz":
            return Reply("<Error><Message>The specified key does not exist.</Message></Error>", 404)
        return Reply(stored, 206, {"Content-Range": f"bytes 0-{len(stored) - 1}/{len(stored)}"})

    site.default = answer
    monkeypatch.setenv("AWS_ENDPOINT_URL", site.origin)
    assert [item["url"] for item in crawl(Extract("s3://mine/a.warc.gz")).collected] == [
        page["url"]
    ]
    missing = fetchman2("cc", "extract", "-", "out", "s3://mine/b.warc.gz", "record", expect=1)
    assert "key does not exist" in missing.stderr
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert endpoint_of("eu-west-1") == "https://s3.eu-west-1.amazonaws.com/"


def test_missing_credentials_are_named_before_anything_is_done():
    with pytest.raises(UsageError, match="AWS credentials"):
        Extract(Query("example.org"), download_method="s3")
