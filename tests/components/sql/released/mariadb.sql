-- A dump of the target after one run of version 0.1.0. Never edit it.
CREATE TABLE `_headrace_rejects` (
  `id` varchar(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `job` varchar(200) DEFAULT NULL,
  `target` varchar(300) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `rejected_at` bigint(20) DEFAULT NULL,
  `detail` longtext DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_rejects` VALUES
('f9c8862029e63055d851930d55f6edecf8fe8f09','Import','stock',1799064000,'{"action":"reject","key":{"id":"2"},"before":{},"after":{"id":"2","count":"many"},"reason":"column count (bigint): ''many'' is not a valid integer"}');
CREATE TABLE `_headrace_tables` (
  `id` varchar(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `job` varchar(200) DEFAULT NULL,
  `target` varchar(300) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `state` longtext DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_tables` VALUES
('19e31855895cc9f04d200a1db47bbae401d57379','Import','orders','{"version":1,"created":true,"columns":["id","größe","code","price","remark","at","_deleted_at"],"position":{"newest":"2027-01-04 08:00:00.25\t3","circumstances":"914118c2334f414536aaa75a29898f8fe84c301f","read_at":"2027-01-04T12:00:00Z","compared_at":"2027-01-04T12:00:00Z"}}'),
('f193984d25e30c80100b5865bf82cdfe7d74043f','Import','stock','{"version":1,"created":true,"columns":["id","count","_deleted_at"],"position":null}');
CREATE TABLE `orders` (
  `id` int(11) NOT NULL,
  `größe` varchar(5) DEFAULT NULL,
  `code` varchar(2) DEFAULT NULL,
  `price` decimal(8,2) DEFAULT NULL,
  `remark` longtext DEFAULT NULL,
  `at` datetime(3) NOT NULL,
  `_deleted_at` datetime(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES
(1,'S','DE',19.90,'first','2027-01-01 08:00:00.000',NULL),
(2,'M','AT',1.00,NULL,'2027-01-02 08:00:00.000',NULL),
(3,'L','CH',5.25,'it''s last','2027-01-04 08:00:00.250',NULL);
CREATE TABLE `stock` (
  `id` int(11) NOT NULL,
  `count` bigint(20) DEFAULT NULL,
  `_deleted_at` datetime(6) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `stock` VALUES
(1,5,NULL);
