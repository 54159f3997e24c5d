CREATE TABLE `_headrace_journal` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `run` bigint(20) NOT NULL,
  `job` text NOT NULL,
  `task` text NOT NULL,
  `written` double NOT NULL,
  `expires` double DEFAULT NULL,
  `record` longtext NOT NULL,
  PRIMARY KEY (`id`),
  KEY `ix__headrace_journal_expires` (`expires`),
  KEY `ix__headrace_journal_run` (`run`)
) ENGINE=InnoDB AUTO_INCREMENT=10 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_journal` VALUES
(1,1,'Tidy','Orders',1799070459.752808,4952670459.583628,'{\"steps\":[{\"action\":\"inserted\",\"table\":[null,\"old_orders\"],\"key\":[\"id\"],\"old\":[],\"new\":[\"id\",\"person\",\"total\"],\"store\":[null,\"_headrace_undo_old_orders_d90a709662\"],\"entry\":1822181496543248409,\"ties\":[{\"child\":[null,\"old_orders\"],\"columns\":[\"id\"],\"parent\":[null,\"orders\"],\"parent_columns\":[\"id\"],\"on_delete\":\"NO ACTION\"}],\"stamps\":[],\"broken\":[]},{\"action\":\"deleted\",\"table\":[null,\"items\"],\"key\":[\"id\"],\"old\":[\"id\",\"order_id\",\"label\"],\"new\":[],\"store\":[null,\"_headrace_undo_items_9fe8a115b2\"],\"entry\":1822181496543248406,\"ties\":[],\"stamps\":[],\"broken\":[]},{\"action\":\"deleted\",\"table\":[null,\"orders\"],\"key\":[\"id\"],\"old\":[\"id\",\"person\",\"total\"],\"new\":[],\"store\":[null,\"_headrace_undo_orders_5c07921224\"],\"entry\":1822181496543248404,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(2,1,'Tidy','Orders',1799070459.7661,4952670459.583628,'{\"steps\":[{\"action\":\"inserted\",\"table\":[null,\"old_orders\"],\"key\":[\"id\"],\"old\":[],\"new\":[\"id\",\"person\",\"total\"],\"store\":[null,\"_headrace_undo_old_orders_d90a709662\"],\"entry\":1822181496543248415,\"ties\":[{\"child\":[null,\"old_orders\"],\"columns\":[\"id\"],\"parent\":[null,\"orders\"],\"parent_columns\":[\"id\"],\"on_delete\":\"NO ACTION\"}],\"stamps\":[],\"broken\":[]},{\"action\":\"updated\",\"table\":[null,\"notes\"],\"key\":[\"id\"],\"old\":[\"id\",\"order_id\"],\"new\":[\"order_id\"],\"store\":[null,\"_headrace_undo_notes_312f2ff053\"],\"entry\":1822181496543248413,\"ties\":[],\"stamps\":[],\"broken\":[]},{\"action\":\"deleted\",\"table\":[null,\"orders\"],\"key\":[\"id\"],\"old\":[\"id\",\"person\",\"total\"],\"new\":[],\"store\":[null,\"_headrace_undo_orders_5c07921224\"],\"entry\":1822181496543248410,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(3,1,'Tidy','Items',1799070459.83605,4952670459.583628,'{\"steps\":[{\"action\":\"deleted\",\"table\":[null,\"items\"],\"key\":[\"id\"],\"old\":[\"id\",\"order_id\",\"label\"],\"new\":[],\"store\":[null,\"_headrace_undo_items_9fe8a115b2\"],\"entry\":11498100317224960,\"ties\":[],\"stamps\":[],\"broken\":[[{\"child\":[null,\"items\"],\"columns\":[\"order_id\"],\"parent\":[null,\"orders\"],\"parent_columns\":[\"id\"],\"on_delete\":\"CASCADE\"},11498100317224961]]}],\"folders\":[],\"whole\":false}'),
(4,1,'Tidy','Countries',1799070459.909292,4952670459.583628,'{\"steps\":[{\"action\":\"updated\",\"table\":[null,\"people\"],\"key\":[\"id\"],\"old\":[\"id\",\"country\",\"seen\"],\"new\":[\"country\",\"seen\"],\"store\":[null,\"_headrace_undo_people_a8f240e443\"],\"entry\":4035558905634357248,\"ties\":[],\"stamps\":[\"seen\"],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(5,1,'Tidy','People',1799070460.026185,4952670459.583628,'{\"steps\":[{\"action\":\"updated\",\"table\":[null,\"orders\"],\"key\":[\"id\"],\"old\":[\"id\",\"person\"],\"new\":[\"person\"],\"store\":[null,\"_headrace_undo_orders_99759cad19\"],\"entry\":1911034880355991556,\"ties\":[{\"child\":[null,\"orders\"],\"columns\":[\"person\"],\"parent\":[null,\"people\"],\"parent_columns\":[\"id\"],\"on_delete\":\"RESTRICT\"}],\"stamps\":[],\"broken\":[]},{\"action\":\"deleted\",\"table\":[null,\"people\"],\"key\":[\"id\"],\"old\":[\"id\",\"mail\",\"country\",\"seen\"],\"new\":[],\"store\":[null,\"_headrace_undo_people_ea814a6f94\"],\"entry\":1911034880355991558,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(6,1,'Tidy','Links',1799070460.115915,4952670459.583628,'{\"steps\":[{\"action\":\"deleted\",\"table\":[null,\"links\"],\"key\":[\"person\"],\"old\":[\"person\",\"note\"],\"new\":[],\"store\":[null,\"_headrace_undo_links_68ab9b120f\"],\"entry\":2121771545008275456,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(7,1,'Tidy','Links',1799070460.134367,4952670459.583628,'{\"steps\":[{\"action\":\"inserted\",\"table\":[null,\"links\"],\"key\":[\"person\"],\"old\":[],\"new\":[\"person\",\"note\"],\"store\":[null,\"_headrace_undo_links_1998f548b8\"],\"entry\":2121771545008275457,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":false}'),
(8,1,'Tidy','Calls',1799070460.257622,4952670459.583628,'{\"steps\":[{\"action\":\"inserted\",\"table\":[null,\"days\"],\"key\":[\"at\"],\"old\":[],\"new\":[\"at\",\"n\"],\"store\":[null,\"_headrace_undo_days_5b394d5413\"],\"entry\":3869700443386937349,\"ties\":[],\"stamps\":[],\"broken\":[]},{\"action\":\"deleted\",\"table\":[null,\"calls\"],\"key\":[\"id\"],\"old\":[\"id\",\"at\"],\"new\":[],\"store\":[null,\"_headrace_undo_calls_76a473a128\"],\"entry\":3869700443386937347,\"ties\":[],\"stamps\":[],\"broken\":[]},{\"action\":\"updated\",\"table\":[null,\"days\"],\"key\":[\"at\"],\"old\":[\"at\",\"n\"],\"new\":[\"n\"],\"store\":[null,\"_headrace_undo_days_15956a068b\"],\"entry\":3869700443386937348,\"ties\":[],\"stamps\":[],\"broken\":[]}],\"folders\":[],\"whole\":true}'),
(9,1,'Tidy','Folders',1799070460.313337,4952670459.583628,'{\"steps\":[],\"folders\":[\"{documents}/ann\",\"{documents}/bo\"],\"whole\":false}');
CREATE TABLE `_headrace_undo_calls_76a473a128` (
  `_old0_id` int(11),
  `_old1_at` datetime DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_calls_76a473a128` VALUES
(1,'2020-01-01 08:00:00',3869700443386937347),
(2,'2020-01-02 09:00:00',3869700443386937347);
CREATE TABLE `_headrace_undo_days_15956a068b` (
  `_old0_at` date,
  `_old1_n` int(11) DEFAULT NULL,
  `_new0_n` int(11) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_days_15956a068b` VALUES
('2020-01-01',5,6,3869700443386937348);
CREATE TABLE `_headrace_undo_days_5b394d5413` (
  `_new0_at` date,
  `_new1_n` int(11) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_days_5b394d5413` VALUES
('2020-01-02',1,3869700443386937349);
CREATE TABLE `_headrace_undo_items_9fe8a115b2` (
  `_old0_id` int(11),
  `_old1_order_id` int(11) DEFAULT NULL,
  `_old2_label` varchar(20) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_items_9fe8a115b2` VALUES
(1,1,'Größe',1822181496543248406),
(4,99,'dangling',11498100317224960),
(4,99,'dangling',11498100317224961);
CREATE TABLE `_headrace_undo_links_1998f548b8` (
  `_new0_person` int(11),
  `_new1_note` varchar(9) DEFAULT '-',
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_links_1998f548b8` VALUES
(3,'-',2121771545008275457);
CREATE TABLE `_headrace_undo_links_68ab9b120f` (
  `_old0_person` int(11),
  `_old1_note` varchar(9) DEFAULT '-',
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_links_68ab9b120f` VALUES
(7,'stale',2121771545008275456);
CREATE TABLE `_headrace_undo_notes_312f2ff053` (
  `_old0_id` int(11),
  `_old1_order_id` int(11) DEFAULT NULL,
  `_new0_order_id` int(11) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_notes_312f2ff053` VALUES
(1,2,NULL,1822181496543248413);
CREATE TABLE `_headrace_undo_old_orders_d90a709662` (
  `_new0_id` int(11),
  `_new1_person` int(11) DEFAULT NULL,
  `_new2_total` decimal(12,4) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_old_orders_d90a709662` VALUES
(1,1,1.7500,1822181496543248409),
(2,3,NULL,1822181496543248415);
CREATE TABLE `_headrace_undo_orders_5c07921224` (
  `_old0_id` int(11),
  `_old1_person` int(11) DEFAULT NULL,
  `_old2_total` decimal(12,4) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_orders_5c07921224` VALUES
(1,1,1.7500,1822181496543248404),
(2,3,NULL,1822181496543248410);
CREATE TABLE `_headrace_undo_orders_99759cad19` (
  `_old0_id` int(11),
  `_old1_person` int(11) DEFAULT NULL,
  `_new0_person` int(11) DEFAULT NULL,
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_orders_99759cad19` VALUES
(3,2,1,1911034880355991556);
CREATE TABLE `_headrace_undo_people_a8f240e443` (
  `_old0_id` int(11),
  `_old1_country` varchar(2) DEFAULT NULL,
  `_old2_seen` datetime DEFAULT NULL ON UPDATE current_timestamp(),
  `_new0_country` varchar(2) DEFAULT NULL,
  `_new1_seen` datetime DEFAULT NULL ON UPDATE current_timestamp(),
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_people_a8f240e443` VALUES
(1,NULL,'2020-01-01 00:00:00','DE','2027-01-04 10:17:39',4035558905634357248);
CREATE TABLE `_headrace_undo_people_ea814a6f94` (
  `_old0_id` int(11),
  `_old1_mail` varchar(20) DEFAULT NULL,
  `_old2_country` varchar(2) DEFAULT NULL,
  `_old3_seen` datetime DEFAULT NULL ON UPDATE current_timestamp(),
  `_entry` bigint(19) NOT NULL,
  KEY `_entry` (`_entry`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_headrace_undo_people_ea814a6f94` VALUES
(2,'ann','AT','2020-01-02 00:00:00',1911034880355991558);
CREATE TABLE `calls` (
  `id` int(11) NOT NULL,
  `at` datetime DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `days` (
  `at` date NOT NULL,
  `n` int(11) DEFAULT NULL,
  PRIMARY KEY (`at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `days` VALUES
('2020-01-01',6),
('2020-01-02',1);
CREATE TABLE `items` (
  `id` int(11) NOT NULL,
  `order_id` int(11) DEFAULT NULL,
  `label` varchar(20) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `order_id` (`order_id`),
  CONSTRAINT `items_ibfk_1` FOREIGN KEY (`order_id`) REFERENCES `orders` (`id`) ON DELETE CASCADE
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `items` VALUES
(2,3,''),
(3,4,NULL);
CREATE TABLE `links` (
  `person` int(11) NOT NULL,
  `note` varchar(9) DEFAULT '-',
  PRIMARY KEY (`person`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `links` VALUES
(1,'kept'),
(3,'-');
CREATE TABLE `notes` (
  `id` int(11) NOT NULL,
  `order_id` int(11) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `order_id` (`order_id`),
  CONSTRAINT `notes_ibfk_1` FOREIGN KEY (`order_id`) REFERENCES `orders` (`id`) ON DELETE SET NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `notes` VALUES
(1,NULL),
(2,4);
CREATE TABLE `old_orders` (
  `id` int(11),
  `person` int(11) DEFAULT NULL,
  `total` decimal(12,4) DEFAULT NULL,
  KEY `id` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `old_orders` VALUES
(1,1,1.7500),
(2,3,NULL);
CREATE TABLE `orders` (
  `id` int(11) NOT NULL,
  `person` int(11) DEFAULT NULL,
  `total` decimal(12,4) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `person` (`person`),
  CONSTRAINT `orders_ibfk_1` FOREIGN KEY (`person`) REFERENCES `people` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES
(3,1,3.5000),
(4,3,4.2500);
CREATE TABLE `people` (
  `id` int(11) NOT NULL,
  `mail` varchar(20) DEFAULT NULL,
  `country` varchar(2) DEFAULT NULL,
  `seen` datetime DEFAULT NULL ON UPDATE current_timestamp(),
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `people` VALUES
(1,'ann','DE','2027-01-04 10:17:39'),
(3,'bo','CH','2020-01-03 00:00:00');
