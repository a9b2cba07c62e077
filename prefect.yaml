# The deployments. `logitflow serve` makes a copy of each for every dataset that it is given.
# On a Prefect server of your own, edit the parameters and run `prefect deploy --all`.
name: logitflow

definitions:
  work_pool: &work_pool
    name: logitflow
  # One run at a time for each deployment. One run replaces all that were missed during downtime.
  concurrency_limit: &single_run_limit
    limit: 1
    collision_strategy: CANCEL_NEW
  description: &description "[Current status](../../artifacts/key/horse-colic-status)"
  parameters: &parameters
    dataset: horse-colic
    store: artifacts # a relative path starts from the directory where `prefect deploy` was run

deployments:
  - name: horse-colic
    entrypoint: logitflow.flows.train.train
    description: *description
    parameters: *parameters
    # The UI's form sends null for an empty field, which the server would reject. The run
    # validates its parameters instead.
    enforce_parameter_schema: false
    tags: [horse-colic]
    work_pool: *work_pool
    concurrency_limit: *single_run_limit
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  # Add a schedule once the spec has `recent` or [scoring].
  - name: horse-colic-monitor
    entrypoint: logitflow.flows.monitor.monitor
    description: *description
    parameters: *parameters
    enforce_parameter_schema: false
    tags: [horse-colic]
    work_pool: *work_pool
    concurrency_limit: *single_run_limit

  # It needs a spec with a [scoring] section. `logitflow serve` starts it after each retraining. On
  # a server of your own, add a schedule that follows the retraining's.
  - name: horse-colic-score
    entrypoint: logitflow.flows.score.score
    description: *description
    parameters: *parameters
    enforce_parameter_schema: false
    tags: [horse-colic]
    work_pool: *work_pool
    concurrency_limit: *single_run_limit
