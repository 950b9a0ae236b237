import { FORGET_INSTANCE } from './cloud-init/install.ts';
import { mergeCloudConfig } from './cloud-init/merge.ts';
import { defaultNetworkConfig } from './cloud-init/network-config.ts';
import type { SeedFiles, SeedInput } from './cloud-init/seed-input.ts';
import { toYaml } from './cloud-init/yaml-writer.ts';
import { kubeadmInstallScript, readyFile } from './join/kubeadm.ts';
import { type ClusterVersion, INSTALL_SCRIPT } from './join/method.ts';
import { guestAgent } from './user-data.ts';

/** A standby takes this hostname once it can be taken over. The guest agent reports it. */
export const STANDBY_HOSTNAME = 'nodeyard-standby';

/** Only a standby's own seed has a file of this name. */
const MARKER_FILE = 'standby';
const WAIT_SCRIPT = '/run/nodeyard/standby.py';

// It is Python because cloud-init is: loading cloud-init is much of each stage's time, and here that is done ahead.
const WAIT = `"""Written by nodeyard. Waits for a Machine's seed, and has cloud-init apply it as at a first boot."""
import contextlib, gc, importlib, json, multiprocessing, os, pathlib, pkgutil, socket, subprocess, sys, tempfile, time

import cloudinit.config
from cloudinit.cmd.main import main
from cloudinit.stages import Init


def cloud_init(*arguments, **settings):
    def stage(path):
        os.environ["CLOUD_CFG"] = path
        sys.argv = ["cloud-init", *arguments]
        main()

    with tempfile.NamedTemporaryFile("w", dir="/run/nodeyard") as file:
        json.dump(settings, file)
        file.flush()
        process = multiprocessing.get_context("fork").Process(target=stage, args=[file.name])
        process.start()
        process.join()


def first_sectors(drive):
    with contextlib.suppress(OSError), open(drive, "rb") as medium:
        return medium.read(65536)


def files_on(drive):
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["mount", "-t", "iso9660", "-o", "ro", drive, folder]).returncode != 0:
            return {}
        files = {path.name: path.read_bytes() for path in pathlib.Path(folder).iterdir() if path.is_file()}
        subprocess.run(["umount", folder], check=True)
        return files


def await_machine_seed(drive):
    """Gives the standby's own seed, and the one that took its place."""
    seen, own = None, {}
    while True:
        sectors = first_sectors(drive)
        if sectors and sectors != seen:
            files = files_on(drive)
            if "${MARKER_FILE}" in files:
                own = files
            elif "meta-data" in files:
                return own, files
            seen = sectors if files else None
        # A DHCP server may have set another name.
        socket.sethostname("${STANDBY_HOSTNAME}")
        time.sleep(0.2)


for module in pkgutil.iter_modules(cloudinit.config.__path__, "cloudinit.config."):
    with contextlib.suppress(ImportError):
        importlib.import_module(module.name)
# The later stages have done the image's own work at this boot. The join waits only for what concerns the Machine.
for_machine = ["set_passwords", "runcmd", "scripts_per_once", "scripts_per_instance", "scripts_user"]
up_to_join = Init().cfg["cloud_init_modules"] + for_machine
gc.freeze()

# From here on, a reboot too starts afresh with whichever seed is in the drive.
subprocess.run("${FORGET_INSTANCE} /run/cloud-init/*.json /run/cloud-init/.instance-id", shell=True, check=True)

own, seed = await_machine_seed(sys.argv[1])
# The same fixed addresses need no change. A DHCP server has to learn the new hostname.
keeps_network = own.get("network-config") == seed["network-config"] and b"dhcp" not in seed["network-config"]
network = {"network": {"config": "disabled"}} if keeps_network else {}
cloud_init("init", "--local", **network)
if not keeps_network:
    subprocess.run(["networkctl", "reload"])
# The host keys were made for this VM alone, and sshd goes on using those with which it started.
cloud_init("init", cloud_init_modules=up_to_join, ssh_deletekeys=False, **network)
# kubeadm returns before the Node is Ready, and the later stages would slow the kubelet down.
time.sleep(10)
cloud_init("modules", "--mode=config")
cloud_init("modules", "--mode=final")
`;

const startWaiting = (version: ClusterVersion): string => `if ! systemctl -q is-active systemd-networkd; then
  echo 'nodeyard: a running standby needs an image whose network is managed by systemd-networkd' >&2
  exit 1
fi
# This also reads both programs into memory.
if [ "$({ kubelet --version; kubeadm version -o short; } | grep -cwF v${version.release})" = 2 ]; then
  touch ${readyFile(version)}
fi
# Should the script die while it waits, the hostname must not go on saying that it does.
systemd-run --no-block --unit nodeyard-standby -p After=cloud-final.service -p KillMode=process -p TasksMax=infinity \\
  -p ExecStopPost='/bin/sh -c "! grep -qx ${STANDBY_HOSTNAME} /proc/sys/kernel/hostname || hostname nodeyard-failed"' \\
  -p StandardOutput=journal+console python3 ${WAIT_SCRIPT} "$(blkid -l -o device -t LABEL=cidata)"`;

/** The seed with which a standby boots. It has no credential, and sets nothing that the Machine's seed would not undo. */
export function standbySeed(input: SeedInput, version: ClusterVersion): SeedFiles {
  const wait = {
    write_files: [
      { path: INSTALL_SCRIPT, permissions: '0700', content: kubeadmInstallScript(input, version, []) },
      { path: WAIT_SCRIPT, permissions: '0600', content: WAIT },
    ],
    runcmd: [`sh ${INSTALL_SCRIPT} || exit`, startWaiting(version)],
  };
  const nobody = { users: [], preserve_hostname: true, manage_etc_hosts: false };
  return {
    'user-data': mergeCloudConfig([nobody, guestAgent(input), wait]),
    'meta-data': toYaml({ 'instance-id': `standby-${input.instance.id}` }),
    'network-config': defaultNetworkConfig(input.network),
    [MARKER_FILE]: 'This VM waits for the seed of a Machine.\n',
  };
}
