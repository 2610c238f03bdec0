from benchmarks.results import Results
from benchmarks.trial import side_by_side
from benchmarks.workloads import workers


def test_a_ratio_is_our_median_over_the_peers():
    results = Results()
    for ours, theirs in [(90, 30), (10, 40), (100, 500)]:
        results.add("throughput", "trunkline", {"msg/s": ours, "too short to tell": None})
        results.add("throughput", "rabbitmq", {"msg/s": theirs})

    (record,) = results.records()

    assert record["medians"] == {"trunkline": 90, "rabbitmq": 40}
    assert record["ratios"] == {"rabbitmq": 2.25}


def test_figures_with_columns_of_their_own_get_a_table_of_their_own():
    results = Results()
    results.add("topic", "trunkline", {"msg/s": 1234.5})
    results.add("tls", "trunkline", side_by_side(plain={"µs": 10}, encrypted={"µs": 13}))

    assert results.markdown().splitlines() == [
        "| workload | figure | trunkline |",
        "| --- | --- | --: |",
        "| topic | msg/s | 1,234 |",
        "",
        "| workload | figure | plain | encrypted | ratio |",
        "| --- | --- | --: | --: | --: |",
        "| tls | µs | 10.00 | 13.00 | 1.30 |",
    ]


def test_the_model_follows_from_the_cost_of_crossing():
    results = Results()
    results.add("crossing", "trunkline", {workers.CPU_US: {workers.NEAR: 9, workers.FAR: 12}})

    model = workers.model(results)

    assert "take 9 cores" in model and "12 if nearly all cross" in model
    assert "15 to 20 workers" in model
