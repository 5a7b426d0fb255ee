# frozen_string_literal: true

# Records, fragments and a relation, cached in each way that Rails's guide shows.

require "action_controller"
require "active_record"
require "json"

CACHE = ActiveSupport::Cache.lookup_store(:redis_cache_store, url: "redis://127.0.0.1:#{ENV.fetch('REDIS_PORT')}")

ActiveRecord::Base.establish_connection(
  adapter: "mysql2", host: "127.0.0.1", port: ENV.fetch("MYSQL_PORT"), username: "root", database: "app"
)
ActiveRecord::Base.cache_versioning = true
ActiveRecord::Base.collection_cache_versioning = true
ActiveRecord::Schema.verbose = false
ActiveRecord::Schema.define do
  %i[users posts].each do |name|
    create_table name do |table|
      table.string :name
      table.timestamps
    end
  end
end

class User < ActiveRecord::Base; end

# As in an application that is older than Rails 5.2, the time of its last update is part of its key.
class Post < ActiveRecord::Base
  self.cache_versioning = false
  self.collection_cache_versioning = false
end

class UsersController < ActionController::Base
  self.cache_store = CACHE
  self.perform_caching = true
  prepend_view_path "#{__dir__}/views"
end

def views_of(record)
  {
    record: CACHE.fetch(record) { record.name },
    after_a_word: CACHE.fetch(["card", record]) { record.name },
    before_a_word: CACHE.fetch([record, "badge"]) { record.name },
    between_words: CACHE.fetch(["v2", record, "row"]) { record.name },
    with_version: CACHE.fetch("#{record.cache_key_with_version}/card") { record.name },
    fragment: UsersController.render(partial: "users/user", locals: { user: record })
  }.transform_keys { |label| "#{record.class} #{record.id} #{label}" }
end

def lists_of(model)
  {
    "#{model} relation" => CACHE.fetch(model.order(:id)) { model.order(:id).pluck(:name) },
    "#{model} list" => UsersController.render(template: "users/index", locals: { users: model.order(:id) })
  }
end

%w[Ada Grace Edsger].each { |name| User.create!(name: name) }
%w[Hello Again].each { |name| Post.create!(name: name) }

$stdout.sync = true
puts "ready"
$stdin.each_line do
  served = [User, Post].flat_map { |model| model.all.map { |record| views_of(record) } << lists_of(model) }
  puts JSON.generate(served.reduce(:merge))
end
