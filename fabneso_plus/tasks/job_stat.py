"""An alias of stat."""

from fabneso_plus.driver.job_commands import JobOptions, JobResults
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.tasks import stat


def describe_jobs(options: JobOptions) -> JobResults:
    return stat.describe_jobs(options)


job_stat = define_task(JobOptions, describe_jobs)
