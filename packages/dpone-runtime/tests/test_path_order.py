"""Which of two files their paths show to be the earlier delivery."""

from datetime import datetime, timedelta
from uuid import NAMESPACE_URL, uuid5

import pytest

from dpone.runtime.sources.file.path_order import find_overtaken

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
FEEDS = {
    "a_{t:%Y-%m-%d}.csv": DAY,
    "{t:%Y%m%d}.csv": DAY,
    "{t:%y%m%d}.csv": DAY,
    "{t:%y-%m-%d}.csv": DAY,
    "year={t.year}/month={t.month}/day={t.day}/part-0-{id}.parquet": DAY,
    "o_{t:%d.%m.%Y}.csv": DAY,
    "o_{t.day}.{t.month}.{t.year}.csv": DAY,
    "o_{t:%d.%m.%y}.csv": DAY,
    "o_{t:%d%m%Y}.csv": DAY,
    "o_{t:%m-%d-%Y}.csv": DAY,
    "o_{t:%m_%d_%y}.csv": DAY,
    "Sales {t.day} {t:%B %Y}.xlsx": DAY,
    "Sales {t:%b} {t.day}, {t.year}.xlsx": DAY,
    "sales{t:%d%b%Y}.csv": DAY,
    "{t:%d-%b-%y}.csv": DAY,
    "o_{t:%d%m%y}.csv": DAY,
    "o_{t:%m%d%y}.csv": DAY,
    "o_{t:%d%b%y}.csv": DAY,
    "{t:%Y/%d.%m.%Y}.csv": DAY,
    "{t:%Y/%m-%d-%Y}.csv": DAY,
    "{t:%Y-%m/%d.%m.%Y}.csv": DAY,
    "uploaded_{t:%Y-%m-%d}/o.csv": DAY,
    "o_{t:%y%m%d_%H%M}.csv": HOUR,
    "o {t:%Y-%m-%d %I.%M %p}.csv": HOUR,
    "batch_10{n:02}00/part-0.csv": DAY,
    "{t:%Y/%j}.csv": DAY,
    "v1.2_{t:%Y-%m-%d}.csv": DAY,
    "{id}_{t:%Y-%m-%d}.csv": DAY,
    "{id.hex:.6}/{t:%Y-%m-%d}.csv": DAY,
    "{t:%Y-%m-%dT%H:%M:%S}Z.csv": HOUR,
    "feed{t:%Y%m%d%H%M%S%f}.csv": HOUR,
    "{t:%Y%m%d_%H}.csv": HOUR,
    "{t:%d-%m-%Y_%H-%M}.csv": HOUR,
    "dt={t:%Y-%m-%d}/hour={t.hour}/{id}.csv": HOUR,
    "{t:%Y/%m/%d/%H}/stream-1-{t:%Y-%m-%d-%H-%M-%S}-{id}": timedelta(minutes=25),
    "{t:%Y/%m/%d/events_%H}.csv": HOUR,
    "dt={t:%Y-%m-%d}/feed/batch={n}/part-0-{id}.parquet": HOUR,
    "{t:%Y%m%d}_orders{n:04}.csv.bz2": HOUR,
    "{t:%Y-%m}/export_{t.day}.csv": DAY,
    "{t:%Y-%m-%d/customer_%H-%M}.csv": timedelta(minutes=25),
    "{t:%Y-%m-%d/e_T%H%M%S}Z.csv": HOUR,
    "{t:%Y-%m-%d/e_%I%p}.csv": HOUR,
    "export_{t:%s}.csv": HOUR,
    "batch_{n}.csv": DAY,
    "{t:%G-W%V}.csv": 7 * DAY,
    "{t:%Y-%m}.csv": 31 * DAY,
    "{t:%B_%Y}.csv": 31 * DAY,
    "{t:%m.%Y}.csv": 31 * DAY,
}


def delivery(form, number, start=datetime(2024, 12, 5, 20)):
    time = start + number * FEEDS.get(form, DAY)
    return form.format(t=time, n=number, id=uuid5(NAMESPACE_URL, str(number)))


@pytest.mark.parametrize("form", FEEDS)
def test_a_file_is_overtaken_only_if_it_comes_after_its_successor(form):
    names = [delivery(form, number) for number in range(40)]
    for count in range(1, 39):
        loaded, (due, following) = names[:count], names[count : count + 2]
        assert find_overtaken([due], loaded) is None
        assert find_overtaken([due], [*loaded, following]) == (due, following)


@pytest.mark.parametrize(
    "form", ["{id}.csv", "{id.hex}.csv", "{id.hex:.12}.csv", "2025-01-01/{id}.csv", "{t:%A}.csv"]
)
def test_random_names_have_no_order(form):
    names = [delivery(form, number) for number in range(500)]
    assert find_overtaken(names[:250], names[250:]) is None


@pytest.mark.parametrize(
    ("name", "others", "is_late"),
    [
        ("a_2025-01-02", ["a_2025-01-01", "done/a_2025-01-03"], True),
        ("new/a_2025-01-02", ["new/a_2025-01-01", "old/a_2025-01-03"], True),
        ("a_2025-01-02_09", ["a_2025-01-02_08", "done/a_2025-01-02_10"], True),
        ("a_7", ["archive/a_8"], True),
        ("resent_2025-01-02", ["a_2025-01-02", "a_2025-01-03"], True),
        ("a_2025-01-02_v1", ["a_2025-01-02_v2"], True),
        ("a_2025-01", ["a_2025-01-31"], False),
        ("a_05-02-2025", ["a_10-01-2025"], True),
        ("a_05-02-2025", ["a_10-01-2025", "a_13-01-2025"], False),
        (
            "shop=2/2025-01-02",
            ["shop=2/2025-01-01", "shop=1/2025-01-01", "shop=1/2025-01-03"],
            False,
        ),
        ("day=2025-01-02/shop=1/a", ["day=2025-01-02/shop=2/a"], False),
        ("dt=2025-01-02/warehouse_id=1/a", ["dt=2025-01-02/warehouse_id=2/a"], False),
        ("a_2025-01-02", ["a_2025-01-02_v2"], True),
        ("2025-01-02/sales_shop1.csv", ["2025-01-02/sales_shop2.csv"], False),
        ("2025-01-02/part-0", ["2025-01-02/part-1"], False),
        ("store_1001_20250104", ["store_1001_20250103", "store_1002_20250103"], False),
        (
            "partition=0/o+0+0100.csv",
            ["partition=0/o+0+0000.csv", "partition=1/o+1+0000.csv"],
            False,
        ),
        (f"data_{'5e' * 16}_0.csv", [f"data_{'f7' * 16}_1.csv"], False),
        ("100210.csv", ["100149.csv", "100150.csv"], False),
        ("o_Jan26.csv", ["o_Dec25.csv"], False),
        ("o_2025-11-20_1000", ["o_2025-11-20_900"], False),
        ("o_202601.csv", ["o_202552.csv"], False),
        ("2025-01-02/8uI7.csv", ["2025-01-02/9VKb.csv"], False),
        ("correction", ["a_2025-01-02", "b_7"], False),
    ],
)
def test_which_paths_are_one_feed(name, others, is_late):
    assert find_overtaken([name], others) == ((name, others[-1]) if is_late else None)
