CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(80), state INT, name VARCHAR(80));
INSERT INTO users VALUES (1, 'a', 1, ''), (2, 'b', 1, ''), (3, 'c', 0, ''), (4, 'd', 1, '');
