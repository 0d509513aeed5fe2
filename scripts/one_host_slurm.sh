#!/bin/sh
# Runs a command beside a private one-host Slurm on loopback, and stops that Slurm afterwards.
# Needs root, and Debian's slurm-wlm and munge.
#
#     scripts/one_host_slurm.sh .venv/bin/python -m pytest tests/test_slurm.py
set -eu

home=$(mktemp -d)
daemons=""
stop() {
    scancel --user "$(id -un)" --signal KILL --full 2>/dev/null || true
    [ -z "$daemons" ] || kill $daemons 2>/dev/null || true
    wait
    rm -rf "$home"
}
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF="$home/slurm.conf"
trap stop EXIT
trap 'exit 130' INT TERM

free_port() {
    python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'
}
cat > "$SLURM_CONF" <<CONF
ClusterName=one-host
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdParameters=config_overrides
KillWait=5
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=normal Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --socket "$home/munge.socket" --key-file "$home/munge.key" \
    --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" > "$home/munge.log" 2>&1 &
daemons=$!
sleep 1
slurmctld -D > "$home/slurmctld.log" 2>&1 &
daemons="$daemons $!"
slurmd -D -N localhost > "$home/slurmd.log" 2>&1 &
daemons="$daemons $!"

for _ in $(seq 30); do
    if sinfo --noheader --format %t 2>/dev/null | grep -qx idle; then
        ONE_HOST_SLURM=1 "$@"
        exit
    fi
    sleep 1
done
tail "$home"/*.log >&2
exit 1
