# One file per agent: a new file in this folder is picked up within a second.
agents:
  notes:
    base_url: unix:/run/notes/a2a.sock
    published: true
    skill_bundles: [../skills]
    exposed_skills: [summarize]
