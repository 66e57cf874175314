"""Wait for campaigns to end, fetch their results, and show them."""

from fabneso_plus.driver.job_commands import JobOptions, JobResults, apply_to_jobs
from fabneso_plus.driver.job_monitor import wait_and_fetch
from fabneso_plus.driver.task_spec import define_task


def wait_for_jobs(options: JobOptions) -> JobResults:
    return apply_to_jobs(
        options,
        lambda connection, job: wait_and_fetch(
            connection, job, f"Waiting for {job.campaign.name}."
        ),
    )


wait_complete = define_task(JobOptions, wait_for_jobs)
