#!/bin/sh
# Checks for the programs that the tests use. As root on Debian it installs the missing ones; elsewhere it names them.
set -eu

missing=
for need in gcc:gcc gcc:libc6-dev losetup:mount mount:mount mkfs.ext4:e2fsprogs chattr:e2fsprogs mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs blkid:util-linux unshare:util-linux \
	rclone:rclone sshfs:sshfs bindfs:bindfs fusermount3:fuse3 /usr/lib/openssh/sftp-server:openssh-sftp-server; do
	command -v "${need%%:*}" >/dev/null || missing="$missing ${need#*:}"
done
command -v go >/dev/null || { echo "Install Go 1.26 or later." >&2; exit 1; }
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
	apt-get update -qq
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
else
	echo "Install these packages (their Debian names):$missing" >&2
	exit 1
fi
