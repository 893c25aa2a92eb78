CREATE TABLE IF NOT EXISTS `inkan_jobs_marks` (
  `name` text NOT NULL PRIMARY KEY,
  `job_id` text NOT NULL,
  `number` integer NOT NULL,
  `ahead` integer NOT NULL
);
CREATE TABLE IF NOT EXISTS `inkan_jobs` (
  `seq` integer NOT NULL PRIMARY KEY AUTOINCREMENT,
  `scope` integer NOT NULL,
  `state` integer NOT NULL,
  `line` integer NOT NULL,
  `turn` integer NOT NULL,
  `gate` integer NOT NULL,
  `limit_count` integer NOT NULL,
  `priority` integer NOT NULL,
  `attempts` integer NOT NULL,
  `max_attempts` integer NOT NULL,
  `created` integer NOT NULL,
  `due` integer NOT NULL,
  `started` integer NOT NULL,
  `finished` integer NOT NULL,
  `retention` integer NOT NULL,
  `id` text,
  `queue` text NOT NULL,
  `kind` text NOT NULL,
  `unique_key` text NOT NULL,
  `limit_key` text NOT NULL,
  `args` text,
  `notes` text,
  `result` text
);
CREATE INDEX IF NOT EXISTS `inkan_jobs_gate` ON `inkan_jobs` (`gate`, `seq`) WHERE (gate > 0);
CREATE UNIQUE INDEX IF NOT EXISTS `inkan_jobs_id` ON `inkan_jobs` (`id`, `scope`);
CREATE INDEX IF NOT EXISTS `inkan_jobs_line` ON `inkan_jobs` (`line`, `turn`, `seq`) WHERE (line <> 0);
