#!/bin/sh
# Runs inside a new image, and adds what does not come as a Debian package.
set -eu

# Debian's npm depends on some 300 packages. npm's own release bundles what it needs.
npm_version=10.9.11
npm_sha512=3da90f8750d59cdb9ac567a167d74341cbc1026a49abb9271e20d62864b14f9f15d757035426732e1d8dfa98cc51a4f668a6e3cdfa5b82d73c31731e80dec88c
HOME=/supplies COREPACK_HOME=/supplies/corepack NODE_EXTRA_CA_CERTS=/supplies/trusted.pem \
  corepack install --global "npm@$npm_version+sha512.$npm_sha512"
mkdir -p /usr/local/lib/node_modules
mv /supplies/corepack/npm/"$npm_version"* /usr/local/lib/node_modules/npm
chmod -R a+rX /usr/local/lib/node_modules/npm
for program in npm npx; do
  chmod +x "/usr/local/lib/node_modules/npm/bin/$program-cli.js"
  ln -s "../lib/node_modules/npm/bin/$program-cli.js" "/usr/local/bin/$program"
done
# npm retries a name that the gateway has denied, by default for over a minute.
printf '%s\n' prefix=/usr/local update-notifier=false fetch-retry-mintimeout=500 \
  fetch-retry-maxtimeout=2000 >/usr/local/lib/node_modules/npm/npmrc

for program in halt poweroff reboot; do
  ln -s ../bin/busybox "/usr/sbin/$program"
done

# The rest needs no network, and so none of the build machine's settings.
exec env -i HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin sh -eu <<'END'
printf '%s\n' '[global]' 'root-user-action = ignore' 'disable-pip-version-check = true' \
  'retries = 3' >/etc/pip.conf

# Debian's python3-pip would bring modules that pip then refuses to upgrade.
pip=$(echo /usr/share/python-wheels/pip-*.whl)
python3 "$pip/pip" install --no-index --no-cache-dir --no-compile "$pip" /supplies/*.whl
rm -rf /usr/local/lib/python3*/dist-packages/matplotlib/tests
rm -rf /usr/local/lib/python3*/dist-packages/pandas/tests
python3 -m compileall -q -j0 /usr/local/lib/python3*/dist-packages

if python3 -m pip show --quiet matplotlib 2>/dev/null; then
  mkdir -p /root/.config/matplotlib
  echo 'backend: Agg' >/root/.config/matplotlib/matplotlibrc
  # The first import lists the fonts, and saves the list.
  python3 -c 'import matplotlib.pyplot'
fi
END
