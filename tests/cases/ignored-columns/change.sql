UPDATE posts SET views = views + 1;
ALTER TABLE posts MODIFY hits DECIMAL(9, 0), ADD summary VARCHAR(80);
UPDATE posts SET title = 'x', views = 7 WHERE id = 2;
UPDATE posts SET summary = 'new' WHERE id = 3;
