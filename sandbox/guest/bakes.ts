import type { BootedVm } from '../proxmox/guest-port.ts';
import type { SeedFiles } from './cloud-init.ts';
import { createFileSystem } from './file-system.ts';
import { installedVersions } from './join-plan.ts';
import { commandsOf } from './shell-script.ts';

/** Stands in for the scripts of a bake's seed, which always succeed here, and remembers what each has installed. */
export function simulatedBakes() {
  const kubelets = new Map<string, string | undefined>();
  return {
    /** Gives the hostname with which the scripts end, if the seed has any. */
    run(vm: BootedVm, files: SeedFiles | undefined): string | undefined {
      const commands = [...(files ?? [])]
        .filter(([name]) => name.startsWith('bake-'))
        .flatMap(([, script]) => commandsOf(Buffer.from(script).toString(), createFileSystem()));
      if (commands.length > 0) kubelets.set(vm.uuid, commands.flatMap(installedVersions)[0]);
      return commands.findLast(({ argv }) => argv[0] === 'hostname')?.argv[1];
    },
    /** The version of the kubelet that a VM has from its bake. */
    kubeletOf: ({ bakedFrom }: BootedVm): string | undefined => kubelets.get(bakedFrom ?? ''),
  };
}
