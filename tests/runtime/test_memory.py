import pytest

from bayeskern.runtime import memory, require_memory

MB = 10**6
FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", 2**63),
    "cgroup2": ("memory.max", "memory.current", "inactive_file", "max"),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("mounted", "own", "limited"),
    [
        ("/", "job/step", "job/step"),
        ("/", "job/step", "job"),
        ("/job", "step", "step"),
        ("/job/step", "", ""),
    ],
)
def test_the_tightest_control_group_binds(kind, mounted, own, limited, tmp_path, monkeypatch):
    limit, usage, cached, unlimited = FILES[kind]
    tree = tmp_path / "tree"
    (tree / own).mkdir(parents=True)
    for folder in (tree, *tree.rglob("*")):
        (folder / limit).write_text(f"{100 * MB if folder == tree / limited else unlimited}\n")
        (folder / usage).write_text(f"{70 * MB}\n")
        (folder / "memory.stat").write_text(f"anon {40 * MB}\n{cached} {30 * MB}\n")
    own_line = "4:memory:/job/step\n0::/" if kind == "cgroup" else "0::/job/step"
    (tmp_path / "cgroup").write_text(f"5:cpu,cpuacct:/other\n{own_line}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"40 20 0:36 {mounted} {tree} rw shared:9 - {kind} x rw\n"
    )
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    assert memory.available_memory() == 60 * MB
    with pytest.raises(MemoryError, match="The job needs"):
        require_memory(10 * MB, "The job", "")
