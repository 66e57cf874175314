"""Resolves a request, runs it in this process or as a job, and monitors and fetches the job."""
