#!/usr/bin/env bash
# local_slurm.sh COMMAND...: run it under a two-node Slurm cluster on this machine, which is removed afterwards.
# Needs Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
home=$(mktemp -d)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin
trap 'timeout 5 scancel --me || true; sleep 2; jobs -pr | xargs -r kill; wait; rm -rf "$home"' EXIT

cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmctldPidFile=$home/slurmctld.pid
SlurmdSpoolDir=$home/%n
SlurmdPidFile=$home/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MpiDefault=none
MailProg=/bin/true
# The name that sorts first must be an address, as on a real cluster. Slurm refuses it if it is also listed first.
NodeName=second NodeAddr=127.0.0.1 Port=16819 CPUs=2
NodeName=localhost NodeAddr=127.0.0.1 Port=16818 CPUs=2
PartitionName=all Nodes=ALL Default=YES
EOF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --socket "$home/munge.socket" --key-file "$home/munge.key" --pid-file "$home/munge.pid" \
  --seed-file "$home/munge.seed" &>"$home/munge.log" &
sleep 1
slurmctld -D &>"$home/slurmctld.log" &
for node in localhost second; do
  slurmd -D -N $node &>"$home/$node.log" &
done
for _ in $(seq 8); do
  [ "$(timeout 1 sinfo --noheader --states idle --format %D 2>/dev/null)" = 2 ] && { "$@"; exit; }
  sleep 1
done
tail "$home"/*.log >&2
exit 1
