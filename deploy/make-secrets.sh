#!/bin/sh
# Makes a new site's keys and passwords, each in a file.
set -eu

if [ $# -lt 1 ] || [ $# -gt 2 ]; then
  echo "Usage: $0 FOLDER [HOST]. HOST has PostgreSQL and Redis; with compose, leave it out." >&2
  exit 2
fi
if [ -e "$1" ]; then
  echo "$1 exists. New secrets would lock the site out of its own data." >&2
  exit 1
fi

random() { od -An -N32 -tx1 /dev/urandom | tr -d ' \n'; }
database=$(random) redis=$(random) storage=$(random) relay=$(random)

# The folder keeps others out. Containers get single files, and read them as users of their own.
umask 022
mkdir -m 700 "$1"
cd "$1"
random >secret-key
random >metrics-token
printf %s "$database" >database-password
echo "postgresql://barnraise:$database@${2:-postgres}:5432/barnraise" >database-url
echo "requirepass $redis" >redis.conf
echo "redis://:$redis@${2:-redis}:6379/0" >redis-url
printf %s "$storage" >s3-secret-key
printf %s "$relay" >turn-secret
echo "static-auth-secret=$relay" >turn.conf
cat >s3.json <<JSON
{"identities": [{
  "name": "barnraise",
  "credentials": [{"accessKey": "barnraise", "secretKey": "$storage"}],
  "actions": ["Admin"]
}]}
JSON
echo "The secrets are in $1. Backups do not hold secret-key, so keep a copy of it apart from them."
