# Each worker is one Slurm job. nas/workers/launcher.py has its resources.
name: slurm
