from tools import paper_tables


def test_measured_cells_name_their_split_and_the_rest_say_that_they_are_not_measured(trained):
    result = {"metrics": trained.metrics | {"ap": 0.123, "ap50": 0.456}, "memory": 7.04, "fps": 2.5}
    results = {("exdark", "paper-r50"): result, ("rtts", "paper"): result}
    text = paper_tables.tables(results)
    assert "| resnet50 | gloam (val; 4 images) | 12.3 | 45.6 | 7.0 | 2.50 |" in text
    assert "| 52 | 81 | 26 | 40 | 57 |\n| gloam (val; 4 images) | 12.3 | 45.6 |" in text
    assert text.count("not measured") == 2
    curve, published = paper_tables.iou_curves(results).axes[0].lines
    assert (len(curve.get_xdata()), list(published.get_ydata())) == (10, [81])
