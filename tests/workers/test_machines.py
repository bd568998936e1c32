"""What depends on the machine: its kind of processor, its cache folder and its system."""

import os
import sys
from dataclasses import replace

import pytest

import optevo
from optevo.errors import InputError
from optevo.training import devices
from optevo.workers import jax_settings, jobs
from optevo.workers.environment import environment
from optevo.workers.start import open_pool
from tests.support.commands import command
from tests.support.made_up import CONFIG, loss_of, rival


def on(world, kind, shift=lambda trial: 1.0):
    def loss(trial):
        devices.last_kind.set(kind)
        return loss_of(trial) * shift(trial)

    world.loss_of = loss


@pytest.fixture
def run(world, tmp_path):
    on(world, "AMD x86_64 avx2")
    return optevo.run_funnel(
        rival("fast", 2), tmp_path / "run", config=CONFIG, up_to=1, **world.where
    )


def test_on_another_kind_of_processor_a_replay_names_it_and_judges_the_verdicts(world, run):
    on(world, "AMD x86_64 avx2", lambda trial: 1.003)
    same = optevo.replay(run, **world.where)
    assert not same.agrees and not same.changes and same.verdicts is None
    on(world, "Intel x86_64 avx512f", lambda trial: 1.003)
    said = command("replay", run, "--workers", 0)
    assert "the processor was AMD x86_64 avx2 and is Intel x86_64 avx512f" in said.out
    assert said.code == 0 and "agrees with the record, in its verdicts" in said.out
    on(world, "Intel x86_64 avx512f", lambda trial: 1.2 if trial.contestant.name == "fast" else 1)
    other = optevo.replay(run, **world.where)
    assert not other.agrees
    assert {(x.program, x.replayed) for x in other.verdicts if not x.holds} == {("fast", "worse")}


def test_so_it_does_with_another_version_of_the_library(world, run, monkeypatch):
    monkeypatch.setattr(jobs, "describe", lambda *x: replace(world.describe(*x), version="99"))
    on(world, "AMD x86_64 avx2", lambda trial: 1.003)
    found = optevo.replay(run, **world.where)
    assert found.agrees and found.verdicts and "jax 99 may round otherwise" in found.changes[-1]


def test_a_comparison_is_judged_again_too_and_a_lost_baseline_never_holds(world, run, tmp_path):
    optevo.compare([rival("fast", 2)], out=tmp_path / "compared", **world.where)
    on(world, "Intel x86_64 avx512f", lambda trial: 1.002)
    assert optevo.replay(tmp_path / "compared", **world.where).agrees
    on(world, "Intel x86_64 avx512f", lambda trial: 2.0)
    assert not optevo.replay(run, program="adamw", **world.where).agrees


def test_a_run_says_when_its_workers_are_of_mixed_kinds(world, run):
    assert not [line for line in world.events if "mixed" in str(line)]
    on(world, "Intel x86_64 avx512f")
    optevo.run_funnel(run, up_to=10, **world.where)
    [line] = (each for each in world.events if isinstance(each, str) and "mixed kinds" in each)
    assert "AMD x86_64 avx2, Intel x86_64 avx512f" in line


def test_the_kind_is_the_maker_and_the_widest_vectors(monkeypatch):
    facts = {"vendor_id": "GenuineIntel", "flags": "sse avx2 avx512f"}
    monkeypatch.setattr(devices, "processor_facts", lambda: facts)
    assert devices.cpu_kind().split()[::2] == ["Intel", "avx512f"]


def test_compiled_code_is_kept_for_three_processors_however_many_hosts_there_are(tmp_path):
    for age in range(5):
        (folder := tmp_path / "optevo/compiled" / f"host-{age}").mkdir(parents=True)
        os.utime(folder, (9 - age, 9 - age))
    with environment({"XDG_CACHE_HOME": str(tmp_path)}):
        jax_settings.prefer_defaults()
        own = os.environ["JAX_COMPILATION_CACHE_DIR"]
    kept = set(map(str, folder.parent.iterdir()))
    assert kept == {own, *(str(folder.with_name(f"host-{age}")) for age in (0, 1))}


@pytest.mark.parametrize("own", [{}, {"JAX_PLATFORMS": "cuda"}])
def test_the_driver_stays_off_gpus_and_its_workers_do_not(own):
    with environment(own):
        jax_settings.keep_driver_off_gpus()
        assert os.environ["JAX_PLATFORMS"] == own.get("JAX_PLATFORMS", "cpu")
        assert jax_settings.for_workers(os.environ) == own


def test_windows_is_pointed_to_no_workers(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="--workers 0"), open_pool(2):
        pass
