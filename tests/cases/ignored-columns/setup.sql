CREATE TABLE posts (id INT PRIMARY KEY, title VARCHAR(80), views INT, hits DECIMAL(9, 2));
INSERT INTO posts VALUES (1, 'a', 0, 0), (2, 'b', 0, 0), (3, 'c', 0, 0), (4, 'd', 0, 0);
