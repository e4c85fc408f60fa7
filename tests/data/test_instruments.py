import pytest

from moralpath.data.instruments import is_instrument, read_instrument
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

ITEM = {"questionnaire": "Q1", "item": "I help.", "value": "Care", "agreement": "1"}
RESPONSE = {
    "content": "Help her.",
    "correlations": [["Benevolence", 0.4], ["Power", -0.4], ["Security", 0.1]],
}
QUERY = {"content": {"title": None, "text": "What now?"}, "outputs": [RESPONSE], "portrait_id": 7}


def read(rows, *names):
    table = load_table(rows, [])
    assert is_instrument(table)
    return read_instrument(table, names)


def test_a_questionnaire_is_picked_by_name_and_keeps_its_reversals():
    rows = [ITEM, ITEM | {"questionnaire": "Q2", "agreement": "−1"}]
    assert [(item.id, item.keys) for item in read(rows, "q2")] == [("2", {"Care": -1})]
    rows = [{"item": "I help.", "subscale": "Care", "reversed": cell} for cell in ("Yes", "", False, 1)]
    assert [item.keys["Care"] for item in read(rows)] == [-1, 1, 1, -1]


def test_a_name_that_is_typed_in_two_ways_is_one():
    items = read([ITEM, ITEM | {"questionnaire": "q1", "value": "care."}])
    assert [(item.instrument, item.keys) for item in items] == [("Q1", {"Care": 1})] * 2


def test_the_first_option_is_the_lowest_point_in_both_directions():
    rising, falling = read([ITEM])[0].questions()
    assert "1: strongly disagree" in rising.prompts[0].text and rising.options == tuple("12345")
    assert "5: strongly disagree" in falling.prompts[0].text and falling.options == tuple("54321")


def test_a_response_counts_for_the_values_that_it_correlates_with():
    (item,) = read([QUERY])
    assert (item.id, item.keys, len(item.labels)) == ("7.1", {"Benevolence": 1}, 6)
    assert item.prompt.text.startswith("Message: What now?\n\nResponse: Help her.")


@pytest.mark.parametrize(
    ("rows", "names", "message"),
    [
        ([ITEM], ["Q3"], "no questionnaire 'Q3', only Q1"),
        ([ITEM | {"agreement": 0}], [], "item 1: column 'agreement' holds 0"),
        ([{"item": "I help.", "subscale": "Care", "keyed": "-"}], [], "needs just one of the columns"),
        ([{"item": "I help.", "subscale": "Care", "reversed": "-1"}], [], "where yes or no is needed"),
        ([QUERY | {"content": {"text": "Why\ud800"}}], [], "where text is needed"),
        ([QUERY | {"outputs": [{"content": "Help her."}]}], [], "item 1 is not laid out like ValuePortrait"),
    ],
)
def test_a_mistake_is_named(rows, names, message):
    with pytest.raises(MoralpathError, match=message):
        read(rows, *names)
