from benchmarks.results import Results


def test_a_ratio_is_our_median_over_the_peers():
    results = Results()
    for ours, theirs in [(90, 30), (10, 40), (100, 500)]:
        results.add("throughput", "trunkline", {"msg/s": ours, "too short to tell": None})
        results.add("throughput", "rabbitmq", {"msg/s": theirs})

    (record,) = results.records()

    assert record["medians"] == {"trunkline": 90, "rabbitmq": 40}
    assert record["ratios"] == {"rabbitmq": 2.25}
