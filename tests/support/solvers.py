"""A stub solver that logs every start and end, with hooks for injecting failures."""

from collections import Counter

SESSION = """\
<NEKTAR><CONDITIONS><PARAMETERS>
  <P> a = 1 </P> <P> b = 0 </P> <P> pause = 0 </P> <P> NumSteps = 10 </P>
</PARAMETERS></CONDITIONS></NEKTAR>
"""
SCRIPT = """\
#!/bin/bash
[[ $(<"$1") =~ a\\ =\\ ([^ ]+).*b\\ =\\ ([^ ]+).*pause\\ =\\ ([^ ]+) ]] || exit 9
a=${BASH_REMATCH[1]} b=${BASH_REMATCH[2]} pause=${BASH_REMATCH[3]}
echo "start $a $b $$ $SLURMD_NODENAME" >>EVENT_LOG
BEFORE
[[ $pause == 0 ]] || sleep "$pause"
awk "BEGIN { printf \\"%.17g\\\\n\\", $a + 2 * $b }" >y.txt
echo "twice a: $a$a"
AFTER
echo "end $a $b" >>EVENT_LOG
"""


class CountingSolver:
    """Writes the config `name`, which computes y = a + 2 b.

    Args:
        log_directory: Holds the world-writable event log; by default the workspace.
        before, after: Shell code that runs before and after y.txt is written. In it, EVENT_LOG
            expands to the path of the event log.
        settings: Text appended to config.yml, whose last section is `outputs`.
    """

    def __init__(
        self, workspace, log_directory=None, before="", after="", settings="", name="case"
    ):
        log_name = f"events-{workspace.directory.name}-{name}"
        self.path = (log_directory or workspace.directory) / log_name
        self.path.write_text("")
        self.path.chmod(0o666)
        script = SCRIPT.replace("BEFORE", before).replace("AFTER", after)
        config = "solver: {executable: solve.sh}\noutputs:\n  y: {file: y.txt}\n" + settings
        files = {
            "solve.sh": script.replace("EVENT_LOG", f"'{self.path}'"),
            "conditions.xml": SESSION,
            "mesh.xml": "<NEKTAR><GEOMETRY/></NEKTAR>\n",
            "config.yml": config,
        }
        workspace.write_files({f"{name}/{file}": text for file, text in files.items()})

    def read_events(self, kind):
        """Return the fields of the events "start" (a, b, pid, node) or "end" (a, b)."""
        rows = (line.split() for line in self.path.read_text().splitlines())
        return [row[1:] for row in rows if row[0] == kind]

    @property
    def start_count(self):
        return len(self.read_events("start"))

    @property
    def end_count(self):
        return len(self.read_events("end"))

    def assert_finished_once(self, run_count):
        counts = Counter(map(tuple, self.read_events("end")))
        assert (len(counts), max(counts.values())) == (run_count, 1), counts.most_common(3)


def assert_rows_correct(rows, run_count):
    assert [row["status"] for row in rows] == ["ok"] * run_count
    for row in rows:
        assert float(row["y"]) == float(row["a"]) + 2 * float(row.get("b", 0))
