UPDATE users SET name = 'x' WHERE id = 1;
ALTER TABLE users CHANGE email mail VARCHAR(80), CHANGE state status INT, CHANGE name title VARCHAR(80);
UPDATE users SET title = 'x' WHERE id IN (2, 3);
