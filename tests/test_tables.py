import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ptmpi.errors import InputError
from ptmpi.tables import read_columns, read_table

NAMES = ["mass", "time_delay"]
TABLE = [[1.5, -2e-30], [3.0, 4.25]]


def read(folder, text, names=NAMES):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, names)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2e-30\n3 4.25",
        "1.5, -2e-30\r\n3, 4.25\r\n\r\n",
        "1.5\t-2E-30\r3\t4.25\r",
        "\ufeffmass;time_delay\n1,5;-2e-30\n;\n3;4,25\n",
        'Fit of 3 May, second try\n\n"Mass","Time Delay",\n"1.5","−2e-30",\n,,\n"3","4.25",\n',
        "# time_delay mass\n-2e-30,1.5  # the best\n4.25,3\n",
        ",time_delay,note,mass\n0,-2e-30,good,1.5\n1,4.25,,3\n",
        "star,band,site,mass,time_delay\nHD1,g,north,1.5,-2e-30\n7,r,south,3,4.25\n",
        "| mass | time_delay |\n|---|---|\n| 1.5 | -2e-30 |\n| 3 | 4.25 |\n",
        "mass,time_delay,note\n1.5,-2e-30,good\n3,4.25,\n",
        "Fit of 7 May\n1,5 -2e-30\n3 4,25\n",
        "            time_delay mass\ntime_delay 4.25 3\nmass -2e-30 1.5\n",
        "time_delay,4.25,3\nmass,-2e-30,1.5\n",
        ",time_delay,mass\ntime_delay,4.25,3\nmass,-2e-30,1.5\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).tolist() == TABLE


@pytest.mark.parametrize(
    "text", ["time_delay = 2\nmass = 1\n", "name,value\nMASS,1\ntime_delay,2\n", ",0\nmass,1\ntime_delay,2\n"]
)
def test_a_point_given_by_rows(tmp_path, text):
    assert read(tmp_path, text).tolist() == [[1, 2]]


@pytest.mark.parametrize("text", ["1.250;0,125", '"1,250",0.125', "1250 0,125"])
def test_one_clear_number_settles_the_decimal_mark(tmp_path, text):
    assert read(tmp_path, text).tolist() == [[1250, 0.125]]


def test_names_that_differ_only_in_case(tmp_path):
    assert read(tmp_path, "M m\n1 2\n", ["m", "M"]).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("mass,time_delay\n", "no row of numbers"),
        ("1,2\n3\n4,5\n", "line 2 has 1 values"),
        ("1,2x\n3,4\n", r"line 1, column \d: cannot read '2x'"),
        ("l.5,2\n3,4\n", r"line 1, column \d: cannot read 'l.5'"),
        ("1,234;2\n", "may be 1.234 or 1234"),
        ("1,5;2.5\n", "cannot read '2.5'"),
        ("1,2\n#N/A,3\n", "line 2, column 1: cannot read '#N/A'"),
        ("mass,time_delay\n,3\n", "line 2, column 1: the cell is empty"),
        ("mass,time_delay\n1,5,2,5\n", "header has 2 names"),
        ("mass,time_dealy\n1,2\n", "no column is named 'time_delay'.*time_dealy"),
        ("mass,mass,time_delay\n1,2,3\n", "more than one column is named 'mass'"),
        ("mass,n/a\ntime_delay,2\n", r"line 1, column \d: cannot read 'n/a'"),
        ("mass 1\n", "no row of numbers is named 'time_delay'"),
        ("1 2\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("0,1,2\n0.5,1.5,2.5\n", None, "line 1.*header that pandas writes"),
        (",0,1\n0,0.5,1.5\n", NAMES, "line 1.*header that pandas writes"),
        ("0\n0.5\n1.5\n", None, "line 1.*header that pandas writes"),
        ("1,5\n2,25\n-3,5\n", None, "line 1: '1,5' may be one number"),
        ("# speed, in m/s\n1,5\n2,25\n", None, "line 2: '1,5' may be one number"),
        ("1,5\n2,25\n", NAMES, "may be one number"),
        ("1,5\n2\n", None, "may be one number"),
        ("NA,NA,1.5\n1,2,3\n", None, "line 1, column 1: cannot read 'NA'"),
        ("NA,NA,NA\n1,2,3\n", None, "line 1, column 1: cannot read 'NA'"),
        ("low,high,1.5\n1,2,3\n", None, "line 1, column 1: cannot read 'low'"),
        ("mass,time_delay\n?,?\n1,2\n", NAMES, "line 2, column 1: cannot read"),
        ("1,,3\n4,,6\n", None, "line 1, column 2: the cell is empty"),
        ("1\t\t3\n4\t\t6\n", None, "line 1, column 2: the cell is empty"),
        ("a,b,c\n,2,3\n,5,6\n", None, "line 2, column 1: the cell is empty"),
        ("a,b,c\n1,2,\n4,5,\n", None, "line 2, column 3: the cell is empty"),
        ("about 9172\n9350\n", None, "line 2 has 1 values"),
        ('speed\n1.5\n""\n2.5\n', None, "line 3, column 1: the cell is empty"),
    ],
)
def test_what_could_be_misread_in_silence_is_refused(tmp_path, text, names, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, names)


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("speed\n1,5\n2\n3,25\n", ["speed"], [[1.5], [2], [3.25]]),
        ("1,5;\n2,25;\n", None, [[1.5], [2.25]]),
        ("# day,count\n1,5\n2,25\n", None, [[1, 5], [2, 25]]),
        ("1, 5\n2, 25\n", None, [[1, 5], [2, 25]]),
        ("4,0\n", NAMES, [[4, 0]]),
        ("# counts\n0\n3\n", None, [[0], [3]]),
        ("0,1\n5,6\n", ["1", "0"], [[6, 5]]),
    ],
)
def test_a_header_or_the_number_of_names_settles_the_doubt(tmp_path, text, names, expected):
    assert read(tmp_path, text, names).tolist() == expected


def test_a_matrix_of_whole_numbers(tmp_path):
    (tmp_path / "matrix.csv").write_text("4,1\n1,9\n")
    assert read_table(tmp_path / "matrix.csv", NAMES, square=True).tolist() == [[4, 1], [1, 9]]


def test_optional_columns_come_from_the_same_pass(tmp_path):
    path = tmp_path / "draws.csv"
    path.write_text("Chain,Weight,mass\n7,70.5,1.5\n8,80.5,2.5\n")
    table, optional = read_columns(path, ["mass", "weight"], ["weight", "chain", "walker"])
    assert table.tolist() == [[1.5, 70.5], [2.5, 80.5]]
    assert {name: column.tolist() for name, column in optional.items()} == {"chain": [7, 8]}
    path.write_text("mass,weight\n1.5,NA\n2.5,3\n")
    with pytest.raises(InputError, match="line 2, column 2"):
        read_columns(path, ["mass"], ["weight"])


def test_npy_and_missing_files(tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    assert read_table(tmp_path / "table.npy").tolist() == TABLE
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read_table(tmp_path / "absent.txt")


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(arrays(float, array_shapes(min_dims=2, max_dims=2)), st.sampled_from([" ", ",", ";", "\t", ", "]), st.booleans())
def test_reads_back_what_numpy_writes(tmp_path_factory, table, separator, header):
    path = tmp_path_factory.getbasetemp() / "written.txt"
    names = [f"x{column}" for column in range(table.shape[1])]
    np.savetxt(path, table, delimiter=separator, header=separator.join(names) * header)
    np.testing.assert_array_equal(read_table(path, names), table)
