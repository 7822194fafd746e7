// What the proxy answers with, as far as the page reads it.

type Skill = { id: string; name: string; description: string; examples: string[] };
type Agent = { name: string; description: string; streaming: boolean; tags: string[]; skills: Skill[]; burst?: number; needs_approval?: boolean; offline?: boolean };
type Part = { text?: string; data?: unknown; raw?: string; url?: string; filename?: string; mediaType?: string };
type Message = { messageId?: string; taskId?: string; contextId?: string; role?: string; parts?: Part[] };
type Artifact = { artifactId: string; parts?: Part[] };

/** A task, or an update of one. */
type Progress = {
  id?: string;
  taskId?: string;
  contextId?: string;
  status?: { state?: string; message?: Message; timestamp?: string };
  history?: Message[];
  artifacts?: Artifact[];
  artifact?: Artifact;
  append?: boolean;
};

type ApiError = { code?: number; message?: string; details?: { reason?: string }[] };
type Reply = { task?: Progress; statusUpdate?: Progress; artifactUpdate?: Progress; message?: Message; error?: ApiError };

type Pending = { id: string; caller: string; agent: string; seconds_left: number; fields: { label: string; text: string }[] };
type Inbox = { approvals: Pending[]; more: number; is_approver: boolean };
