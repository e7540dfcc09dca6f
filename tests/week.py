"""A week of changing input: the commands that load it, and the rows that they must leave."""

DAYS = {
    "mon": "id,user,n\n1,ann,1\n2,bob,2\n",
    "tue": "id,user,n,colour\n3,ann,3,red\n4,cat,4,blue\n",
    "wed": "id,user,n,colour\n5,bob,5000000000,red\n",
    "thu": "id,user,count,colour\n6,ann,6,\n7,cat,7,green\n",
}
CORRECTED = "id,user,count,colour,day\n3,ann,30,red,tue\n8,dan,8,,tue\n"
ROWS = [
    {"id": 2, "user": "bob", "count": 2, "day": "mon", "colour": None},
    {"id": 5, "user": "bob", "count": 5_000_000_000, "day": "wed", "colour": "red"},
    {"id": 7, "user": "cat", "count": 7, "day": "thu", "colour": "green"},
    {"id": 8, "user": "dan", "count": 8, "day": "tue", "colour": None},
]


def steps(folder, table, format, first_type="INT"):
    """The words of each command, in order. The column that grows has ``first_type`` at first."""
    for day, text in DAYS.items():
        (folder / f"day={day}").mkdir()
        (folder / f"day={day}" / "trips.csv").write_text(text)
    (folder / "corrected.csv").write_text(CORRECTED)
    schema = [
        "--schema",
        f"id INT, user STRING, n {first_type}, day STRING",
        "--partition-by",
        "day",
    ]
    load = {day: ["load", table, folder / f"day={day}", "--evolve"] for day in DAYS}
    commands = [
        [*load["mon"], *schema, "--format", format],
        load["tue"],
        load["wed"],
        ["alter", table, "--rename", "n=count"],
        load["thu"],
        ["load", table, folder / "corrected.csv", "--overwrite-where", "day = 'tue'"],
        ["sql", "--table", f"t={table}", "DELETE FROM t WHERE \"user\" = 'ann'"],
    ]
    return [[*words, "--job", f"step-{number}"] for number, words in enumerate(commands)]
