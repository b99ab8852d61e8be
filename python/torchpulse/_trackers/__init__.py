"""`run --wandb` and `--mlflow`: passes the recorder's figures to the tracker that the script itself uses."""
