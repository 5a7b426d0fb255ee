CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(80), login VARCHAR(80));
INSERT INTO users VALUES (1, 'a', 'b');
