CREATE TABLE IF NOT EXISTS `inkan_jobs_marks` (
  `name` varbinary(255) NOT NULL PRIMARY KEY,
  `job_id` varbinary(255) NOT NULL,
  `number` bigint NOT NULL,
  `ahead` bigint NOT NULL
) ENGINE=InnoDB;
CREATE TABLE IF NOT EXISTS `inkan_jobs` (
  `seq` bigint NOT NULL PRIMARY KEY AUTO_INCREMENT,
  `scope` bigint NOT NULL,
  `state` bigint NOT NULL,
  `line` bigint NOT NULL,
  `turn` bigint NOT NULL,
  `gate` bigint NOT NULL,
  `limit_count` bigint NOT NULL,
  `priority` bigint NOT NULL,
  `attempts` bigint NOT NULL,
  `max_attempts` bigint NOT NULL,
  `created` bigint NOT NULL,
  `due` bigint NOT NULL,
  `started` bigint NOT NULL,
  `finished` bigint NOT NULL,
  `retention` bigint NOT NULL,
  `id` varbinary(255),
  `queue` varbinary(255) NOT NULL,
  `kind` varbinary(255) NOT NULL,
  `unique_key` varbinary(255) NOT NULL,
  `limit_key` varbinary(255) NOT NULL,
  `args` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `notes` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  `result` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
  INDEX `inkan_jobs_gate` (`gate`, `seq`),
  UNIQUE INDEX `inkan_jobs_id` (`id`, `scope`),
  INDEX `inkan_jobs_line` (`line`, `turn`, `seq`)
) ENGINE=InnoDB;
