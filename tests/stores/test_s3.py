from http.client import HTTPConnection

import pytest
from support.outputs import read, step, write
from support.site import Reply

from fetchman2 import StoreError
from fetchman2.stores.targets import store_for

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture
def url(bucket):
    return f"s3://{bucket}/a/items.jsonl"


@pytest.fixture
def keys(s3, bucket):
    return lambda: [
        found["Key"] for found in s3.client().list_objects(Bucket=bucket).get("Contents", ())
    ]


@pytest.fixture
def outputs(bucket, keys):
    return lambda: sorted([item["v"] for item in read(f"s3://{bucket}/{key}")] for key in keys())


@pytest.mark.parametrize("name", ["a.jsonl", "a b/ü.json.gz", "a.csv", "a.parquet"])
def test_every_format_and_nothing_else_is_left(bucket, keys, name):
    assert len(write(f"s3://{bucket}/{name}", [{"v": "a"}, {(): 1}], [{"v": "b"}])) == 1
    assert read(f"s3://{bucket}/{name}") == [{"v": "a"}, {"v": "b"}]
    assert keys() == [name]


def test_an_earlier_object_is_moved_aside(s3, bucket, url, outputs):
    s3.client().put_object(Bucket=bucket, Key="a/items.jsonl", Body=b'{"v": "mine"}')
    write(url, [{"v": "a"}])
    write(url, [{"v": "b"}])
    assert outputs() == [["a"], ["b"], ["mine"]]


def test_a_server_that_capitalises_metadata_gets_each_run_once(s3, site, url, outputs, monkeypatch):
    def as_minio(hit):
        connection = HTTPConnection("127.0.0.1", s3.port)
        connection.request(hit.method, hit.path, hit.body, dict(hit.headers))
        with connection.getresponse() as answer:
            headers = {name.title(): value for name, value in answer.getheaders()}
            length = int(headers.pop("Content-Length", 0))
            body = b"-" * length if hit.method == "HEAD" else answer.read()
        return Reply(body, answer.status, headers)

    site.default = as_minio
    monkeypatch.setenv("AWS_ENDPOINT_URL", site.origin)
    for value in "abc":
        write(url, [{"v": value}])
    assert outputs() == [["a"], ["b"], ["c"]]


def test_what_a_killed_run_collected_survives_a_restart(url, outputs):
    step(store_for(url), step(store_for(url), b"", "a"), "b")
    write(url, [{"v": "c"}])
    assert outputs() == [["a", "b"], ["c"]]


def test_batches_that_overlap_are_read_once(url):
    start = step(store_for(url), b"", "a", publish=True)
    step(store_for(url), start, "b")
    checkpoint = step(store_for(url), step(store_for(url), start, "b", "c"), "d", "e")
    step(store_for(url), start, "b", "c", "d")  # From a writer that had been frozen.
    step(store_for(url), checkpoint, publish=True)
    assert [item["v"] for item in read(url)] == list("abcde")


def test_a_deleted_batch_is_never_passed_over(s3, bucket, url, keys):
    checkpoint = step(store_for(url), step(store_for(url), b"", "a"), "b")
    s3.client().delete_object(Bucket=bucket, Key=keys()[0])
    with pytest.raises(StoreError, match="has been deleted"):
        step(store_for(url), checkpoint, publish=True)


def test_a_missing_bucket_is_named_before_the_crawl(s3):
    with pytest.raises(StoreError, match="NoSuchBucket"):
        store_for("s3://no-such-bucket/items.csv").open()
