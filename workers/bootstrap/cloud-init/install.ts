import { z } from 'zod';
import { text, withoutTrailing } from '../../../events/text.ts';
import { shellWord } from '../../../shared/shell.ts';

const INIT_NODE_COMMIT = '176802eda365f2cbf69e8e2cb6d11850e8b47e24';
const FLANNEL_0_28_9_COMMIT = '5cd0d52648e891d73a6dcb9bb2c67d7c365cf7aa';

// These end up in an apt source line and in other people's scripts, which do not quote them.
const url = text(2048)
  .trim()
  .regex(/^https?:\/\/[-\w.~:/@%+=[\]]+$/, 'write an http or https URL with no space, query or fragment')
  .overwrite((value) => withoutTrailing(value, '/'));

/** Where a new node fetches what its image lacks: the configuration key `install`. */
export const installSettings = z
  .strictObject({
    kubernetesRepository: url
      .default('https://pkgs.k8s.io/core:/stable:')
      .describe('Holds an apt repository for each minor version, such as v1.34/deb/.'),
    kubernetesKey: url
      .optional()
      .describe("The ASCII-armored key that signs that repository. Default: each minor version's Release.key."),
    aptMirror: url.optional().describe("Replaces the distribution's archive, for containerd and the guest agent."),
    sandboxImage: text(512)
      .regex(/^[a-zA-Z0-9][-\w.:/@]*$/, 'write an image name, such as registry.example.com/pause:3.10')
      .optional()
      .describe('The pause image of a containerd that is installed from apt.'),
    imageRepository: text(512)
      .regex(/^[a-zA-Z0-9][-\w.:/]*$/, 'write a registry and an optional path, such as registry.example.com/kubernetes')
      .overwrite((value) => withoutTrailing(value, '/'))
      .optional()
      .describe("Replaces registry.k8s.io for the images of a new Cluster's control plane."),
    flannelManifest: url
      .default(
        `https://raw.githubusercontent.com/flannel-io/flannel/${FLANNEL_0_28_9_COMMIT}/Documentation/kube-flannel.yml`,
      )
      .describe("Where nodeyard fetches a Cluster's default network plug-in."),
    flannelSha256: text(64)
      .regex(/^[0-9a-f]{64}$/i, 'write the 64 hexadecimal digits that sha256sum prints')
      .toLowerCase()
      .default('e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0')
      .describe('The checksum of that file.'),
    k3sScript: url.default('https://get.k3s.io'),
    k3sRepository: url.optional().describe('Where the k3s script finds its releases.'),
    rke2Script: url.default('https://get.rke2.io'),
    rke2Repository: url.optional().describe('Where the RKE2 script finds its releases.'),
    podNodeScript: url.default(`https://raw.githubusercontent.com/loft-sh/init-node/${INIT_NODE_COMMIT}/init.sh`),
    podNodeRepository: url.optional().describe('Where the pod-node script finds its releases.'),
  })
  .prefault({});
export type InstallSettings = z.infer<typeof installSettings>;

/** The `user:password@` or `token@` of each mirror that has one. */
export const credentialsIn = (install: InstallSettings): string[] =>
  Object.values(install).flatMap((value) => /^https?:\/\/([^/]+@)/.exec(value ?? '')?.[1] ?? []);

// At first boot the image's own timers often hold apt's lock. `install` can wait for it, but `update` must be retried.
const PRELUDE = `#!/bin/sh
set -eu
export DEBIAN_FRONTEND=noninteractive
has() { command -v "$1" >/dev/null 2>&1; }
retry() {
  for pause in 2 5 15 30; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}
apt_get() { apt-get "$@"; }
apt_state() { ls -lR /etc/apt || :; ls /var/lib/apt/lists || :; } 2>/dev/null
apt_install() {
  if ! has apt-get; then
    echo "nodeyard: this image has no apt-get. Add to it: $*" >&2
    exit 1
  fi
  # The package lists are fetched once a boot, unless the sources change.
  if ! apt_state | cmp -s - /run/nodeyard/apt-state; then
    retry apt_get -q -o Acquire::Languages=none update
  fi
  retry apt_get -qy -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@"
  # An update succeeds even without a network, so only an install shows that the lists are good.
  mkdir -p /run/nodeyard
  apt_state >/run/nodeyard/apt-state
}
download() {
  has curl || apt_install ca-certificates curl
  retry curl -fsSL --connect-timeout 20 --max-time 120 -o "$2" "$1"
}`;

/**
 * Makes our installs use the mirror in place of the image's sources. cloud-init's `apt.primary` cannot: Debian either
 * ignores it, or looks there for its security suite, which is an archive of its own.
 */
const aptFromMirror = (mirror: string) => `apt_get() (
  . /etc/os-release
  components=main
  if [ "$ID" = ubuntu ]; then components='main universe'; fi
  mkdir -p /var/lib/nodeyard
  sources=/var/lib/nodeyard/mirror.list
  for suite in "$VERSION_CODENAME" "$VERSION_CODENAME-updates"; do
    echo deb ${shellWord(mirror)} "$suite $components"
  done >"$sources"
  echo "\${kubernetes_source-}" >>"$sources"
  apt-get -o Dir::Etc::SourceList="$sources" -o Dir::Etc::SourceParts=- -o APT::Get::List-Cleanup=false "$@"
)`;

/** Makes cloud-init take the next seed as at a first boot. "cloud-init clean" would also remove the image's own scripts. */
export const FORGET_INSTANCE =
  'rm -rf /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/lib/cloud/sem /var/log/cloud-init*.log';

/** A shell script of these steps, which may call `has`, `retry`, `apt_install` and `download`. */
export function installScript(
  { platform, install }: { platform: 'vm' | 'pod'; install: InstallSettings },
  ...steps: (string | false | undefined)[]
): string {
  const mirror = platform === 'vm' && install.aptMirror && aptFromMirror(install.aptMirror);
  return `${[PRELUDE, mirror, ...steps].filter(Boolean).join('\n\n')}\n`;
}
