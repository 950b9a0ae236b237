import { type Examination, failed, listed, ok, type Verdict, warning } from '../../../../shared/finding.ts';
import { messageOf } from '../../../../shared/logger.ts';
import { HA_STATES } from '../../../../shared/providers/proxmox-hosts.ts';
import { shell } from '../../../../shared/shell.ts';
import { type Usage, usageOf } from '../../../../shared/usage.ts';
import type { Login, RegionCredentials } from '../client/credentials.ts';
import { isProxmoxError } from '../client/errors.ts';
import { isAtLeast } from '../hosts.ts';
import { TAG } from '../marker.ts';
import type { Region } from '../region.ts';
import { tagsOf } from '../vm-config.ts';
import { checkBridges } from './bridges.ts';
import {
  checkClassStorage,
  checkNetwork,
  checkPci,
  checkSecurityGroups,
  checkSizes,
  checkTags,
  noteVmNeeds,
  type Sizing,
} from './classes.ts';
import { checkControlPlane } from './control-plane.ts';
import { checkDataDisks, checkOwnNetworks } from './disks-and-networks.ts';
import { checkInheritance, checkInheritedFirewall, usableCopies } from './inheritance.ts';
import { buildsOf, checkPool, notePoolMoves, vmsOutside } from './pools.ts';
import { checkPrivileges, ROOT, userOf } from './privileges.ts';
import { objectsOf, proposeClass } from './propose-class.ts';
import { checkStandbys } from './standbys.ts';
import { readVersion, type Survey, surveyRegion, visitRegion } from './survey.ts';
import { type Copy, checkManagedTemplate, checkUnmanagedTemplate } from './templates.ts';

interface RegionSetting {
  credentials: RegionCredentials;
  hasCluster: boolean;
  usage: Usage;
  sizing: Sizing;
}

/** Every check of one Proxmox cluster. Apart from logging in with a password, it sends only GETs. */
export function checkRegion(exam: Examination, setting: RegionSetting): Promise<void> {
  const { credentials, usage, sizing } = setting;
  return visitRegion(credentials, async (region) => {
    const version = await checkLogin(exam, region, credentials);
    if (!version) return;
    if (sizing.proxmox.nodePolicy === 'static') exam.note('nodePolicy', mayPin(credentials.login));
    const survey = await exam.read('hosts', () => surveyRegion(region, version));
    if (!survey) return;
    const names = survey.hosts.map(({ name }) => name);
    exam.note('hosts', names.length > 0 ? ok(listed(names)) : failed('none answers'));
    exam.note('hosts', ...survey.unseen.map((reason) => warning(`${reason}, so it is not checked`)));
    const closed = survey.hosts.flatMap(({ name, haState }) => (haState ? `${name} ${HA_STATES[haState]}` : []));
    const verdict = closed.length === names.length ? failed : warning;
    exam.note('hosts', ...closed.map((state) => verdict(`${state}, so it gets no new VMs`)));

    const hasObjects = (['ProxmoxNodeClass', 'ProxmoxTemplate', 'ProxmoxUnmanagedTemplate'] as const).some(
      (kind) => usage.all(kind).length > 0,
    );
    const objects = hasObjects ? usage : await supposedUsage(exam, survey, usage);
    if (objects) await checkObjects(exam, survey, { ...setting, usage: objects });
    await exam.check('privileges', () => checkPrivileges(survey.rights, credentials.login, survey.needs));
  });
}

const mayPin = (login: Login): Verdict =>
  'username' in login && login.username === ROOT
    ? ok(`${ROOT} may pin CPUs`)
    : failed(
        `"static" pins CPUs, which Proxmox lets only ${ROOT} do, and none of its tokens. Put "username: ${ROOT}" and ` +
          'its password into the credentials file, or set proxmox.nodePolicy to "simple".',
      );

/** With no class to go by, the one that `init` would write shows whether a launch could work. */
async function supposedUsage(
  exam: Examination,
  survey: Survey,
  { members, machines }: Usage,
): Promise<Usage | undefined> {
  const proposal = await exam.read('classes', async () => objectsOf(await proposeClass(survey)));
  if (!proposal) return undefined;
  exam.note(
    'classes',
    ok('none is known, so the one that "nodeyard init" would write is checked. Name yours with -f.'),
  );
  return { ...usageOf(proposal), members, machines };
}

async function checkObjects(
  exam: Examination,
  survey: Survey,
  { hasCluster, usage, sizing }: RegionSetting,
): Promise<void> {
  const tags: string[] = [];
  const isHere = ({ spec }: { spec: { region?: string | undefined } }): boolean =>
    (spec.region ?? survey.region.name) === survey.region.name;
  const copiesOf = new Map<string, Copy[]>();

  for (const template of [...usage.all('ProxmoxUnmanagedTemplate'), ...usage.all('ProxmoxTemplate')].filter(isHere)) {
    const subject = `${template.kind}/${template.metadata.name}`;
    const { copies = [], verdicts = [] } =
      (await exam.read('templates', () =>
        template.kind === 'ProxmoxTemplate'
          ? checkManagedTemplate(survey, subject, template)
          : checkUnmanagedTemplate(survey, subject, template),
      )) ?? {};
    exam.note('templates', ...verdicts);
    copiesOf.set(subject, copies);
    await exam.check('bridges', () => checkBridges(survey, subject, copies));
    await exam.check('templates', () => checkInheritedFirewall(survey, subject, copies));
    if (template.kind !== 'ProxmoxTemplate') continue;
    const pool = template.spec.resourcePool;
    tags.push(...(template.spec.tags ?? []));
    if (pool) await exam.check('pools', () => checkPool(survey, subject, pool));
    await exam.read('pools', async () => notePoolMoves(survey, await buildsOf(survey, template.metadata.name), pool));
  }

  for (const nodeClass of usage.all('ProxmoxNodeClass').filter(isHere)) {
    const { instanceTemplateRef: ref, resourcePool, securityGroups = [] } = nodeClass.spec;
    const offered = copiesOf.get(`${ref.kind}/${ref.name}`);
    // Its template is confined to another region.
    if (!offered && usage.all(ref.kind).some(({ metadata }) => metadata.name === ref.name)) continue;
    const { kind, metadata } = nodeClass;
    const members = usage.members.filter(
      ({ spec: { classRef } }) => classRef.kind === kind && classRef.name === metadata.name,
    );
    const machines = members.map(({ spec }) => spec);
    const subject = `class ${metadata.name}`;
    const use = { subject, nodeClass, machines, hasCluster };
    const { copies = [], verdicts = [] } =
      (await exam.read('templates', () => usableCopies(survey, use, offered ?? []))) ?? {};
    exam.note('templates', ...verdicts, ...checkInheritance(use, copies, sizing));
    noteVmNeeds(survey, use, copies);
    exam.note('network', ...checkNetwork(use, copies));
    for (const cluster of usage.all('Cluster')) {
      if (cluster.spec.controlPlane.template.classRef.name !== metadata.name) continue;
      exam.note('control planes', ...checkControlPlane(cluster, copies));
    }
    await exam.check('sizes', async () => [
      ...checkSizes(survey, use, copies, sizing),
      ...(await checkPci(survey, use, copies)),
    ]);
    exam.note('standbys', ...checkStandbys(survey, use, copies, sizing));
    // A clone inherits its template's tags, which nodeyard then removes.
    tags.push(TAG, ...(nodeClass.spec.tags ?? []), ...copies.map((copy) => copy.config.tags ?? ''));
    await exam.check('storage', () => checkClassStorage(survey, use, copies));
    await exam.check('storage', () => checkDataDisks(survey, use, copies));
    await exam.check('network', () => checkOwnNetworks(survey, use, copies));
    if (resourcePool) await exam.check('pools', () => checkPool(survey, subject, resourcePool));
    await exam.read('pools', async () =>
      notePoolMoves(survey, await vmsOutside(survey, members, resourcePool), resourcePool),
    );
    const groups = securityGroups.map(({ name }) => name);
    if (groups.length > 0) await exam.check('security groups', () => checkSecurityGroups(survey, subject, groups));
  }
  if (tags.length > 0) await exam.check('tags', () => checkTags(survey, tagsOf(tags.join(';'))));
}

/** Checks TLS, the login and the version. It gives the version if the other checks can go on. */
async function checkLogin(
  exam: Examination,
  region: Region,
  credentials: RegionCredentials,
): Promise<string | undefined> {
  const { login } = credentials;
  const ask = () =>
    readVersion(region).catch((error: unknown) => (isProxmoxError(error, 'denied') ? error : Promise.reject(error)));
  const answer = await exam.read('TLS', ask, (error) =>
    failed(messageOf(error), ...certificateFix(error, credentials)),
  );
  if (answer === undefined) return undefined;
  exam.note('TLS', trustOf(credentials));
  if (typeof answer !== 'string') {
    exam.note('login', refusalOf(login, answer.message));
    return undefined;
  }
  exam.note('login', ok('tokenId' in login ? login.tokenId : login.username));

  if (!isAtLeast(answer, '8')) {
    exam.note('version', failed(`Proxmox VE ${answer} is too old. Upgrade it to 8 or 9.`));
    return undefined;
  }
  const name = `Proxmox VE ${answer}`;
  exam.note('version', isAtLeast(answer, '10') ? warning(`${name} is newer than nodeyard knows.`) : ok(name));
  return answer;
}

const copyCa = ({ url }: RegionCredentials): string =>
  shell`scp ${`root@${new URL(url).hostname}:/etc/pve/pve-root-ca.pem`} .`;

function certificateFix(error: unknown, credentials: RegionCredentials): string[] {
  if (messageOf(error).includes('updatecerts')) return ['pvecm updatecerts --force', 'systemctl restart pveproxy'];
  return messageOf(error).includes('ca_file') ? [copyCa(credentials)] : [];
}

function trustOf(credentials: RegionCredentials): Verdict {
  const { protocol, host } = new URL(credentials.url);
  if (protocol === 'http:') return warning(`the credentials go to ${host} in the clear. Use an https:// url.`);
  if (!credentials.insecure) return ok(`the certificate of ${host} is trusted`);
  return warning(
    `the certificate of ${host} is not checked. Copy its CA, and put "ca_file: pve-root-ca.pem" in place of "insecure".`,
    copyCa(credentials),
  );
}

function refusalOf(login: Login, cause: string): Verdict {
  if (!('tokenId' in login)) {
    return failed(
      `${cause}\nCorrect the password in the credentials file, or set it anew.`,
      shell`pveum passwd ${login.username}`,
    );
  }
  const name = `${login.tokenId.replace(/^.*!/, '')}-new`;
  return failed(
    `${cause}\nThe token ${login.tokenId} is unknown or expired, or has another secret. Proxmox shows a secret only ` +
      'once: if it is lost, make a new token and put its id and secret into the credentials file.',
    shell`pveum user token add ${userOf(login)} ${name} --privsep 0`,
  );
}
