# Each worker is one Slurm job with these resources. One that runs out of time is replaced.
name: slurm
partition: null
account: null
gpus: 1
cpus: 4
memory_gb: 16
minutes: 240
# Further sbatch options, as in launcher.sbatch.qos=low.
sbatch: {}
