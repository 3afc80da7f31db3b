"""A DVC project on a schedule: the deployment, and the flow that each firing runs."""

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from filelock import FileLock
from prefect import flow, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.schedules import CronSchedule
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from factwright.errors import InputError
from factwright.evaluation.took import lost_facts
from factwright.facts.table import SET_ASIDE_FILE
from factwright.files import write_table
from factwright.flows.pipeline import RUN
from factwright.flows.publishing import CASES_FILE, LOST_FILE, METRICS_FILE
from factwright.flows.server import loopback_server, new_password
from factwright.pins import PINS_FILE
from factwright.processes import call, end_with_parent
from factwright.settings.parsing import read_settings
from factwright.store import content_key

PASSWORD_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"


def serve_schedule(
    project: Path, cron: str, timezone: str, git: bool, port: int, announce: Callable[[str, str | None], None]
) -> None:
    """Until interrupted. `announce` gets the UI's address, and its password if one was made up."""
    project = project.resolve()
    if not (project / "dvc.yaml").is_file():
        raise InputError(f"{project} has no dvc.yaml. Run this in a project; `factwright init DIR` makes one.")
    read_settings(project / "params.yaml")
    if git and not call(project, "git", "rev-parse", "@{upstream}", check=False):
        raise InputError(f"--git: the branch in {project} follows no remote one. Run `git push -u origin HEAD` once.")
    try:
        schedule = Cron(cron, timezone=timezone)
        CronSchedule(cron=cron, timezone=timezone)
    except ValueError as error:
        raise InputError(
            f"Cannot schedule {cron!r} in {timezone}. Write a cron line such as '0 3 * * 1', and a zone such as "
            "Europe/Paris."
        ) from error
    with ExitStack() as stack:
        if get_current_settings().api.url:
            announce(str(get_current_settings().ui_url), None)
        else:
            given = os.environ.get(PASSWORD_VARIABLE)
            password = given or new_password()
            announce(stack.enter_context(loopback_server(password, port, standing=True)), None if given else password)
        scheduled_run.serve(
            name=_slug(project),
            schedule=schedule,
            parameters={"project": str(project), "git": git},
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


@flow(name="factwright-schedule")
def scheduled_run(project: str, git: bool = False) -> None:
    """Pull, reproduce, push, and publish the figures and the facts that were lost."""
    if "PREFECT__FLOW_RUN_ID" in os.environ:  # This process is a schedule's child.
        end_with_parent()
    folder = Path(project)
    (folder / ".dvc/tmp").mkdir(exist_ok=True)
    # The deployment runs one at a time. This also holds against a second `factwright schedule` on the folder.
    with FileLock(folder / ".dvc/tmp/factwright-schedule.lock"):
        remote = bool(call(folder, "dvc", "config", "core.remote", check=False))
        earlier = _cases(folder)
        _pull(folder, remote, git)
        earlier = _cases(folder) if earlier is None else earlier
        _reproduce(folder)
        _publish(folder, earlier)
        _push(folder, remote, git)


@task(name="pull", cache_policy=NO_CACHE)
def _pull(folder: Path, remote: bool, git: bool) -> None:
    if git:
        # A run that failed has left its half of dvc.lock. Where two runs' differ, the remote's stands.
        (folder / "dvc.lock").unlink(missing_ok=True)
        call(folder, "git", "checkout", "HEAD", "--", "dvc.lock", check=False)
        call(folder, "git", "pull", "--rebase", "--autostash", "--strategy-option=ours")
    if remote:
        # Only the pipeline's own outputs may be overwritten, never a user's edit to a file that DVC tracks.
        call(folder, "dvc", "pull", "--run-cache", "--allow-missing", "--force", "dvc.yaml")
        call(folder, "dvc", "pull", "--allow-missing")


@task(name="reproduce", cache_policy=NO_CACHE)
def _reproduce(folder: Path) -> None:
    lines = call(folder, "dvc", "repro").splitlines()
    get_run_logger().info("\n".join(line for line in lines if line.startswith(("Running stage", "Stage "))))


@task(name="push", cache_policy=NO_CACHE)
def _push(folder: Path, remote: bool, git: bool) -> None:
    """The data goes first, so that no commit names what the remote lacks."""
    if remote:
        call(folder, "dvc", "push", "--run-cache")
    if git:
        locks = [name for name in ("dvc.lock", PINS_FILE) if (folder / name).exists()]
        call(folder, "git", "add", *locks)
        if call(folder, "git", "status", "--porcelain", *locks):
            call(folder, "git", "commit", "--message", "Reproduce on schedule", *locks)
        call(folder, "git", "pull", "--rebase", "--autostash", "--strategy-option=ours")
        call(folder, "git", "push")


def _cases(folder: Path) -> pl.DataFrame | None:
    path = folder / RUN / CASES_FILE
    return pl.read_parquet(path, glob=False) if path.exists() else None


def _publish(folder: Path, earlier: pl.DataFrame | None) -> None:
    run, name = folder / RUN, _slug(folder)
    report = json.loads((run / METRICS_FILE).read_bytes())
    figures = [
        {"metric": metric, "before": before and round(before, 3), "after": round(after, 3)}
        for metric, before in report["before"].items()
        if (after := report["after"][metric]) is not None
    ]
    create_table_artifact(figures, f"{name}-metrics", f"The model before and after {report['facts']} facts")
    cases, aside = (pl.read_parquet(run / file, glob=False) for file in (CASES_FILE, SET_ASIDE_FILE))
    lost = lost_facts(cases.clear() if earlier is None else earlier, cases, aside.drop_nulls("round"))
    write_table(run / LOST_FILE, lost)
    for table, key, text in (
        (lost, "lost", "held in the run before and no longer do"),
        (aside, "set-aside", "were left out"),
    ):
        create_table_artifact(table.to_dicts(), f"{name}-{key}", f"{len(table)} facts {text}")
        if len(table):
            get_run_logger().warning(f"{len(table)} facts {text}: rows {', '.join(map(str, table['row']))}")


def _slug(project: Path) -> str:
    """Prefect's keys take small letters, digits and dashes. Two projects' folders may have one name."""
    return "-".join([*re.findall("[a-z0-9]+", project.name.lower()), content_key(str(project))[:4]])
